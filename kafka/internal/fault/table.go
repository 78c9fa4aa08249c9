package fault

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/delegate"
)

// Kind says what an error shows to be wrong.
type Kind uint8

// The kinds of fault.
const (
	// Cluster is an outage: the cluster is down, slow, throttled or refusing.
	Cluster Kind = iota
	// Record is a verdict on a batch, for which one of its records is to blame.
	Record
	// Offset is a position that the log no longer has.
	Offset

	// The others are denials. Each is a mistake in the set-up if the thing denied has not worked
	// in this Run, and an outage if it has.

	Topic      // the topic, or the right to use it
	Group      // the group's settings, or the right to use it
	Credential // SASL or TLS
)

// Denial reports whether the cluster has denied a topic, the group or the credential.
func (f Kind) Denial() bool { return f >= Topic }

// Rule says whose fault an error is, and what it takes to get past it.
type Rule struct {
	Kind Kind
	// Renew is set if a producing client may repeat the error after its cause has gone, because
	// it keeps a topic's ID, its metadata or a failed producer ID. The sender replaces that client.
	Renew bool
	// Fatal is set if a consuming client does not get past the error, so the subscription ends.
	Fatal bool
}

// The errors that this package makes, and classifies along with Kafka's.
var (
	ErrNoRecord     = errors.New("the record is nil")
	ErrMissingTopic = errors.New("does not exist")
)

// table classifies every error code of Kafka and every error of franz-go, for senders,
// endpoints and sources. An error that matches several rows gets the first.
var table = []struct {
	Rule
	errors []error
}{
	{Rule{Kind: Credential}, []error{
		kerr.SaslAuthenticationFailed, kerr.UnsupportedSaslMechanism, kerr.IllegalSaslState,
		kerr.DelegationTokenAuthDisabled, kerr.DelegationTokenNotFound, kerr.DelegationTokenExpired,
	}},
	{Rule{Kind: Topic, Renew: true}, []error{
		ErrMissingTopic,
		kerr.TopicAuthorizationFailed, kerr.InvalidTopicException,
		kerr.ClusterAuthorizationFailed, // of a producer ID, which comes with the right to write
		kerr.UnsupportedForMessageFormat, kerr.UnsupportedCompressionType, kerr.InvalidRequiredAcks,
	}},
	{Rule{Kind: Group, Renew: true}, []error{
		kerr.GroupAuthorizationFailed, kerr.InvalidGroupID, kerr.InvalidSessionTimeout,
		kerr.InconsistentGroupProtocol, kerr.UnsupportedAssignor, kerr.InvalidRegularExpression,
		kerr.TransactionalIDAuthorizationFailed, kerr.InvalidTransactionTimeout, // of the group's transactions
	}},
	{Rule{Kind: Record, Fatal: true}, []error{
		ErrNoRecord,
		kerr.MessageTooLarge, kerr.RecordListTooLarge, kerr.InvalidTimestamp,
		kerr.InvalidRecord, // also for a nil key on a compacted topic
	}},
	{Rule{Kind: Offset, Fatal: true}, []error{kerr.OffsetOutOfRange}},

	// The topic may have been deleted or made again. Only fresh metadata can tell.
	{Rule{Renew: true, Fatal: true}, []error{kerr.UnknownTopicID}},
	{Rule{Renew: true}, []error{kerr.UnknownTopicOrPartition, kerr.InconsistentTopicID}},

	// A member cannot go on after these. CORRUPT_MESSAGE is damage on the way or on the broker's
	// disk, and so is not the fault of a record that is being sent.
	{Rule{Fatal: true}, []error{kerr.CorruptMessage, kgo.ErrMaxDecompress, kgo.ErrClientClosed}},
	{Rule{Renew: true, Fatal: true}, []error{kerr.FencedInstanceID, kerr.GroupMaxSizeReached}},

	// franz-go gets past these by itself, once the cluster is well.
	{Rule{}, []error{
		kerr.LeaderNotAvailable, kerr.NotLeaderForPartition, kerr.RequestTimedOut, kerr.BrokerNotAvailable,
		kerr.ReplicaNotAvailable, kerr.NetworkException, kerr.CoordinatorLoadInProgress,
		kerr.CoordinatorNotAvailable, kerr.NotCoordinator, kerr.NotEnoughReplicas,
		kerr.NotEnoughReplicasAfterAppend, kerr.NotController, kerr.KafkaStorageError,
		kerr.FetchSessionIDNotFound, kerr.InvalidFetchSessionEpoch, kerr.FetchSessionTopicIDError,
		kerr.ListenerNotFound, kerr.FencedLeaderEpoch, kerr.UnknownLeaderEpoch, kerr.OffsetNotAvailable,
		kerr.PreferredLeaderNotAvailable, kerr.EligibleLeadersNotAvailable, kerr.ElectionNotNeeded,
		kerr.UnstableOffsetCommit, kerr.ThrottlingQuotaExceeded, kerr.ShareSessionLimitReached,

		kgo.ErrRecordTimeout, kgo.ErrRecordRetries, kgo.ErrMaxBuffered, kgo.ErrAborting,
		context.DeadlineExceeded, context.Canceled,
	}},

	// The cluster refuses, and says nothing against a record or the set-up.
	{Rule{Renew: true}, []error{
		kerr.UnknownServerError, kerr.UnsupportedVersion, kerr.InvalidRequest, kerr.InvalidFetchSize,
		kerr.OperationNotAttempted, kerr.RebootstrapRequired, kerr.OffsetMovedToTieredStorage,
		kerr.PolicyViolation, // some services throttle with it

		// Of a producer's state, and of transactions.
		kerr.OutOfOrderSequenceNumber, kerr.DuplicateSequenceNumber, kerr.InvalidProducerEpoch,
		kerr.InvalidProducerIDMapping, kerr.UnknownProducerID, kerr.ProducerFenced, kerr.InvalidTxnState,
		kerr.ConcurrentTransactions, kerr.TransactionCoordinatorFenced,
		kerr.TransactionalIDNotFound, kerr.TransactionAbortable,

		// Of a member's state, which joining again mends, and of its commits.
		kerr.IllegalGeneration, kerr.UnknownMemberID, kerr.RebalanceInProgress, kerr.MemberIDRequired,
		kerr.FencedMemberEpoch, kerr.StaleMemberEpoch, kerr.UnreleasedInstanceID, kerr.GroupIDNotFound,
		kerr.OffsetMetadataTooLarge, kerr.InvalidCommitOffsetSize,

		// Of share groups, and of requests that this package does not make: administration,
		// telemetry, streams groups, and those between brokers.
		kerr.TopicAlreadyExists, kerr.InvalidPartitions, kerr.InvalidReplicationFactor,
		kerr.InvalidReplicaAssignment, kerr.InvalidConfig, kerr.SecurityDisabled, kerr.LogDirNotFound,
		kerr.ReassignmentInProgress, kerr.NoReassignmentInProgress, kerr.DelegationTokenOwnerMismatch,
		kerr.DelegationTokenRequestNotAllowed, kerr.DelegationTokenAuthorizationFailed,
		kerr.InvalidPrincipalType, kerr.NonEmptyGroup, kerr.TopicDeletionDisabled, kerr.GroupSubscribedToTopic,
		kerr.GroupDeletionFailed, kerr.ResourceNotFound, kerr.DuplicateResource, kerr.UnacceptableCredential,
		kerr.InvalidUpdateVersion, kerr.FeatureUpdateFailed, kerr.MismatchedEndpointType,
		kerr.UnsupportedEndpointType, kerr.UnknownSubscriptionID, kerr.TelemetryTooLarge,
		kerr.InvalidRecordState, kerr.ShareSessionNotFound, kerr.InvalidShareSessionEpoch, kerr.FencedStateEpoch,
		kerr.StreamsInvalidTopology, kerr.StreamsInvalidTopologyEpoch, kerr.StreamsTopologyFenced,
		kerr.StreamsTopologyDescriptionUpdateFailed, kerr.StaleControllerEpoch, kerr.StaleBrokerEpoch,
		kerr.InconsistentVoterSet, kerr.PrincipalDeserializationFailure, kerr.SnapshotNotFound,
		kerr.PositionOutOfRange, kerr.DuplicateBrokerRegistration, kerr.BrokerIDNotRegistered,
		kerr.InconsistentClusterID, kerr.IneligibleReplica, kerr.NewLeaderElected, kerr.UnknownControllerID,
		kerr.InvalidRegistration, kerr.InvalidVoterKey, kerr.DuplicateVoter, kerr.VoterNotFound,
		kerr.ControllerIDNotRegistered,
	}},
}

// Classify returns the rule for err: its row of the table, or else the rule for its type.
func Classify(err error) Rule {
	// These come first, since they may be the cause behind a timeout.
	if failure, ok := errors.AsType[*credentialError](err); ok {
		if Has[*net.OpError](failure) || IsAny(failure, delegate.ErrUnavailable, context.DeadlineExceeded, context.Canceled) {
			return Rule{} // an issuer that is out of reach says nothing against the credential
		}
		return Rule{Kind: Credential}
	}
	if refusedByTLS(err) || Has[*mismatchError](err) {
		return Rule{Kind: Credential}
	}
	for _, row := range table {
		if IsAny(err, row.errors...) {
			return row.Rule
		}
	}
	switch partition, missing := MissingPartition(err); {
	case missing && partition < 0: // no topic can have it
		return Rule{Kind: Record}
	case missing: // the topic has too few, which is as little the record's fault as a missing topic
		return Rule{Kind: Topic, Renew: true}
	case Has[*kgo.ErrDataLoss](err):
		return Rule{Kind: Offset, Fatal: true}
	case Has[net.Error](err), Has[*kgo.ErrFirstReadEOF](err), Has[*kgo.ErrGroupSession](err), kgo.IsRetryableBrokerErr(err):
		return Rule{}
	}
	return Rule{Renew: true, Fatal: true} // such as a batch that cannot be decoded
}

// refusedByTLS reports whether either side has rejected the other's certificate or protocol.
func refusedByTLS(err error) bool {
	return IsTLSAlert(err) || Has[*tls.CertificateVerificationError](err) || Has[tls.RecordHeaderError](err)
}

// IsTLSAlert reports whether the peer has sent a TLS alert, for which crypto/tls has no public type.
func IsTLSAlert(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "remote error"
}

// MissingPartition returns the partition that a record was to go to, if err says that the client
// knows of no such partition. franz-go says so only in words.
func MissingPartition(err error) (partition int, ok bool) {
	for ; err != nil; err = errors.Unwrap(err) {
		if n, _ := fmt.Sscanf(err.Error(), "invalid record partitioning choice of %d", &partition); n == 1 {
			return partition, true
		}
	}
	return 0, false
}
