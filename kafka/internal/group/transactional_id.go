package group

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/aloestream/aloe/kafka/internal/cluster"
	"github.com/aloestream/aloe/kafka/internal/fault"
	"github.com/aloestream/aloe/kafka/internal/produce"
	"github.com/aloestream/aloe/kafka/internal/wait"
)

// firstFencingCommit is the first version of a transaction's offset commit that names the member. It came with Kafka 2.5.
const firstFencingCommit = 3

// idPrefix begins all transactional IDs of a group.
func idPrefix(group string) string { return "aloe:" + url.QueryEscape(group) + ":" }

// startID is the transactional ID of a member without partitions. A static member never has another,
// so its successor ends whatever it has left open.
func (p *Settings) startID() string {
	if p.InstanceID != "" {
		return idPrefix(p.Group) + "@" + url.QueryEscape(p.InstanceID)
	}
	return idPrefix(p.Group) + "start"
}

// id names the transactional ID after one of the member's partitions. So no two members of a group
// have the same, and there are never more than partitions, however often processes come and go.
func (t *transactions) id() string {
	m := t.member
	owned := m.owned()
	if m.InstanceID != "" || len(owned) == 0 {
		return m.startID()
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.partitions[t.anchor] == nil {
		t.anchor = slices.MinFunc(owned, func(a, b *partition) int {
			return cmp.Or(cmp.Compare(a.id.Topic, b.id.Topic), cmp.Compare(a.id.Partition, b.id.Partition))
		}).id
	}
	return fmt.Sprintf("%s%s:%d", idPrefix(m.Group), t.anchor.Topic, t.anchor.Partition)
}

// checkTransactions fails unless the cluster lets this client make the transactions of its group.
func checkTransactions(ctx context.Context, p *Settings, config produce.TransactorConfig) error {
	ctx, cancel := context.WithTimeout(ctx, cluster.RequestTimeout)
	defer cancel()
	if err := checkFencing(ctx, p); err != nil {
		return err
	}
	config.ID = p.startID
	t := produce.NewTransactor(config)
	defer t.Close()
	err := wait.Persist(ctx, kerr.IsRetriable, func() error { return t.Claim(ctx) })
	switch {
	case fault.IsAny(err, kerr.TransactionalIDAuthorizationFailed):
		return fmt.Errorf("%w; ExactlyOnce needs the right to write to the transactional IDs that begin with %q", err, idPrefix(p.Group))
	case fault.IsAny(err, kerr.CoordinatorNotAvailable, context.DeadlineExceeded):
		return fmt.Errorf("%w; a cluster with fewer brokers than its transaction.state.log.replication.factor has no coordinator for transactions", err)
	}
	return err
}

func checkFencing(ctx context.Context, p *Settings) error {
	client, err := cluster.NewClient(p.Common)
	if err != nil {
		return err
	}
	defer client.Close()
	version, err := cluster.Version(ctx, client, kmsg.TxnOffsetCommit)
	if err != nil {
		return err
	}
	if version < firstFencingCommit {
		return fault.ConfigError("ExactlyOnce needs Kafka 2.5 or later, which refuses the transactions of an expelled member")
	}
	return nil
}
