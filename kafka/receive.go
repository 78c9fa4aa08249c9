package kafka

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
)

// ErrOutOfRange means that the broker no longer has the offset that a partition was to go on
// from: its records were deleted unread, or its log was cut back. See
// [Subscription.ResetOutOfRange].
var ErrOutOfRange = errors.New("the group's offset is out of range")

// Receive returns the records that a consumer group assigns to this member. Each partition is
// a lane, and a slow one holds back no other. Only committed transactions are read.
//
// A partition's commit never passes its first unfinished record. Commits are made every
// second, when a partition is taken away, and when the stream stops. A nack that nothing
// takes ends the subscription.
//
// Nothing connects until Run. A mistake in the configuration, or a missing topic, then gives
// an error that wraps [stream.ErrConfig]. A right or a credential that has worked in this Run and
// is then denied is an outage: the stream reports it and keeps trying.
func Receive(config Config, subscription Subscription) stream.Stream[*Record] {
	config.Brokers, config.Options = slices.Clone(config.Brokers), slices.Clone(config.Options)
	subscription = subscription.clone()
	return stream.FromSource(func() broker.Source[*Record] {
		return (&source{config: config, subscription: subscription}).subscribe
	})
}

// source is what the subscriptions of one Run share.
type source struct {
	config       Config
	subscription Subscription

	history  history // of this Run alone
	resolved bool
	starts   offsets // from Start, for the partitions that do not begin at their earliest
	ends     offsets // of a bounded read
}

// survey is what a subscription learns of the cluster before it joins the group.
type survey struct {
	history      *history
	brokers      int
	pool         *fetchPool
	recycle      bool               // no hook of the user's can be holding a fetched record
	decompressor kgo.Decompressor   // franz-go's, with the pool and the user's limit
	versions     *kversion.Versions // set if commits must name their topics
	earliest     offsets
	starts, ends offsets
}

func (s *source) subscribe(ctx context.Context, out *broker.Outlet[*Record]) error {
	p, err := newPlan(s.config, s.subscription)
	if err != nil { // at a resubscription, a certificate's files may be in the middle of a renewal
		return broker.Denied(err, s.history.last(theCredential))
	}
	lease := &lease{session: p.sessionTimeout, suspend: out.Suspend}
	defer lease.end()
	if p.Bounded {
		out.MarkFinite()
	}
	found, cluster, err := s.survey(ctx, p)
	if err = s.history.mark(err); err == nil {
		err = out.Start(lease.offer(ctx), delegate.Subscription{
			Reads: func(to delegate.Destination) bool {
				return to.System == system && sameCluster(to.Cluster, cluster) && p.reads(to.Topic)
			},
			Waits: func(to delegate.Destination) bool { return p.RetryTopics[to.Topic] > 0 },
		})
	}
	if err != nil {
		return cmp.Or(ctx.Err(), err)
	}
	for ctx.Err() == nil {
		if err := newMember(p, found, lease, out).run(ctx); !errors.Is(err, errReplaced) {
			return err
		}
	}
	return ctx.Err()
}

// survey checks the topics and resolves the positions. It has a client of its own, so that a
// stream which cannot start never disturbs its group.
func (s *source) survey(ctx context.Context, p *plan) (found survey, cluster string, err error) {
	pool := new(fetchPool)
	client, err := newClient([]kgo.Opt{kgo.WithPools(pool)}, p.common)
	if err != nil {
		return found, "", err
	}
	defer client.Close()
	if err := p.reach(ctx, client); err != nil {
		return found, "", err
	}
	s.history.note(theCredential)
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	metadata, err := describe(ctx, client, p.named, topicPatience)
	if err == nil && p.pattern != nil && p.named != nil {
		metadata, err = describe(ctx, client, nil, 0)
	}
	if err != nil {
		return found, "", err
	}
	metadata.Topics = slices.DeleteFunc(metadata.Topics, func(t kmsg.MetadataResponseTopic) bool {
		return !p.reads(text(t.Topic)) || t.IsInternal && p.pattern != nil
	})
	if err := s.checkTopics(ctx, p, client, metadata.Topics); err != nil {
		return found, "", err
	}
	ids := partitionsOf(metadata)
	// One partition without a leader need not keep the others from starting, unless its
	// start or its end has to be known.
	earliest, err := p.listOffsets(ctx, client, ids, atStart)
	if err != nil && p.Bounded && transient(err) {
		earliest, err = p.awaitOffsets(ctx, client, ids, atStart)
	}
	if err != nil && (p.Bounded || !transient(err)) {
		return found, "", err
	}
	if !s.resolved {
		if err := s.resolve(ctx, p, client, ids); err != nil {
			return found, "", err
		}
	}
	s.history.note(theTopic(""))
	found = survey{history: &s.history, brokers: len(metadata.Brokers), pool: pool, recycle: !seesRecords(client), earliest: earliest, starts: s.starts, ends: s.ends}
	found.decompressor, _ = client.OptValue(kgo.WithDecompressor).(kgo.Decompressor)
	found.versions = commitVersions(client, metadata)
	return found, clusterOf(metadata), nil
}

// checkTopics fails for a topic that this client may not read, and for a compacted retry topic.
func (s *source) checkTopics(ctx context.Context, p *plan, client *kgo.Client, topics []kmsg.MetadataResponseTopic) error {
	for _, t := range topics {
		name := text(t.Topic)
		if err := checkRight(t, kmsg.ACLOperationRead); err != nil {
			return err
		}
		if p.RetryTopics[name] > 0 {
			if configs, _ := topicConfigs(ctx, client, name); configs.compacted() {
				return compactionError(name, movedRecords)
			}
		}
		if statesRights(t) { // otherwise only a fetch can show that it works
			s.history.note(theTopic(name))
		}
	}
	return nil
}

func (s *source) resolve(ctx context.Context, p *plan, client *kgo.Client, ids []partitionID) (err error) {
	if p.Bounded || p.Start != Earliest() {
		if s.ends, err = p.awaitOffsets(ctx, client, ids, atEnd); err != nil {
			return err
		}
	}
	if p.Start != Earliest() {
		s.starts = maps.Clone(s.ends)
	}
	if !p.Start.at.IsZero() {
		timed, err := p.awaitOffsets(ctx, client, ids, max(p.Start.at.UnixMilli(), 0))
		if err != nil {
			return err
		}
		maps.DeleteFunc(timed, func(_ partitionID, offset int64) bool { return offset < 0 })
		maps.Copy(s.starts, timed)
	}
	maps.DeleteFunc(s.starts, func(id partitionID, _ int64) bool { return p.RetryTopics[id.topic] > 0 })
	s.resolved = true
	return nil
}
