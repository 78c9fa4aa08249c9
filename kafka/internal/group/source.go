package group

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/kafka/internal/changelog"
	"github.com/aloestream/aloe/kafka/internal/cluster"
	"github.com/aloestream/aloe/kafka/internal/fault"
	"github.com/aloestream/aloe/kafka/internal/fetch"
	"github.com/aloestream/aloe/kafka/internal/lease"
	"github.com/aloestream/aloe/kafka/internal/produce"
	"github.com/aloestream/aloe/kafka/internal/progress"
	"github.com/aloestream/aloe/stream/broker"
)

// ErrOutOfRange is kafka.ErrOutOfRange.
var ErrOutOfRange = errors.New("the offset is out of range")

// NewSource returns the source of one Run. It calls settings for each subscription.
func NewSource(settings func() (*Settings, error)) broker.Source[*kgo.Record] {
	return (&source{settings: settings}).subscribe
}

// source is what the subscriptions of one Run share.
type source struct {
	settings func() (*Settings, error)

	history  fault.History // of this Run alone
	first    firstRun
	resolved bool
	starts   cluster.Offsets // from Start, for the partitions that do not begin at their earliest
	ends     cluster.Offsets // of a bounded read

	standalone *standalone                 // set if there is no group
	changelogs map[string]*changelog.Topic // by store
}

// clusterInfo is what a subscription learns of the cluster before it joins the group.
type clusterInfo struct {
	history      *fault.History
	brokers      int
	pool         *fetch.Pool
	recycle      bool               // no hook of the user's can be holding a fetched record
	hooked       bool               // one may be holding a sent record
	decompressor kgo.Decompressor   // franz-go's, with the pool and the user's limit
	versions     *kversion.Versions // set if commits must name their topics
	topics       map[string]progress.Topic
	earliest     cluster.Offsets
	starts, ends cluster.Offsets
	standalone   *standalone
	transactor   *produce.TransactorConfig // set for an exactly-once subscription
	inputs       []kmsg.MetadataResponseTopic
	changelogs   changelogs
}

func (s *source) subscribe(ctx context.Context, out *broker.Outlet[*kgo.Record]) error {
	p, err := s.settings()
	if err != nil { // at a resubscription, a certificate's files may be in the middle of a renewal
		return broker.Denied(err, s.history.Last(fault.TheCredential))
	}
	stores := out.KeepStores()
	if err := checkStores(p, stores); err != nil {
		return err
	}
	lease := lease.New(p.SessionTimeout, out.Suspend)
	defer lease.End()
	if p.Bounded {
		out.MarkFinite()
	}
	found, clusterID, err := s.inspect(ctx, p, out)
	checks, reads := lease.NewContext(ctx), delegate.Subscription{
		Reads: func(to delegate.Destination) bool { return isOn(to, clusterID) && p.Reads(to.Topic) },
		Waits: func(to delegate.Destination) bool { return p.RetryTopics[to.Topic] > 0 },
	}
	if err == nil && p.ExactlyOnce {
		found.transactor = &produce.TransactorConfig{
			Options: p.Options, Group: p.Group, Cluster: clusterID, Interval: p.CommitInterval, Hooked: found.hooked, History: &s.history, Log: out.Log,
		}
		checks, reads.Commits = found.transactor.NewContext(checks), func(to delegate.Destination) bool { return isOn(to, clusterID) }
	}
	if err = s.history.Mark(err); err == nil {
		err = out.Start(checks, reads)
	}
	if err == nil && p.ExactlyOnce {
		err = s.history.Mark(checkTransactions(ctx, p, *found.transactor))
	}
	if err == nil && len(stores) > 0 {
		if err = s.history.Mark(s.prepareChangelogs(ctx, p, stores, &found, out)); found.changelogs.reader != nil {
			defer found.changelogs.reader.Close()
		}
	}
	if err != nil {
		return cmp.Or(ctx.Err(), err)
	}
	if err := s.storeStart(ctx, p, &found, out); err != nil {
		return err
	}
	for ctx.Err() == nil {
		if err := newMember(p, found, lease, out).run(ctx); !errors.Is(err, errReplaced) {
			return err
		}
	}
	return ctx.Err()
}

func isOn(to delegate.Destination, clusterID string) bool {
	return to.System == cluster.System && cluster.Same(to.Cluster, clusterID)
}

// inspect checks the topics and resolves the positions. It has a client of its own, so that a
// stream which cannot start never disturbs its group.
func (s *source) inspect(ctx context.Context, p *Settings, out *broker.Outlet[*kgo.Record]) (found clusterInfo, clusterID string, err error) {
	pool := new(fetch.Pool)
	client, err := cluster.NewClient([]kgo.Opt{kgo.WithPools(pool)}, p.Common)
	if err != nil {
		return found, "", err
	}
	defer client.Close()
	if err := p.Reach(ctx, client); err != nil {
		return found, "", err
	}
	s.history.Note(fault.TheCredential)
	ctx, cancel := context.WithTimeout(ctx, cluster.RequestTimeout)
	defer cancel()
	metadata, err := cluster.Describe(ctx, client, p.Named, cluster.TopicWait)
	if err == nil && p.Pattern != nil && p.Named != nil {
		metadata, err = cluster.Describe(ctx, client, nil, 0)
	}
	if err != nil {
		return found, "", err
	}
	metadata.Topics = slices.DeleteFunc(metadata.Topics, func(t kmsg.MetadataResponseTopic) bool {
		return !p.Reads(cluster.Text(t.Topic)) || t.IsInternal && p.Pattern != nil
	})
	if err := s.checkTopics(ctx, p, client, metadata.Topics); err != nil {
		return found, "", err
	}
	ids := cluster.PartitionsOf(metadata)
	if p.Selection != nil {
		if ids, err = s.selectPartitions(p, metadata, out); err != nil {
			return found, "", err
		}
	}
	// One partition without a leader need not keep the others from starting, unless its
	// start or its end has to be known.
	earliest, err := p.ListOffsets(ctx, client, ids, cluster.AtStart)
	if err != nil && p.Bounded && fault.Transient(err) {
		earliest, err = p.AwaitOffsets(ctx, client, ids, cluster.AtStart)
	}
	if err != nil && (p.Bounded || !fault.Transient(err)) {
		return found, "", err
	}
	if !s.resolved {
		if err := s.resolve(ctx, p, client, ids); err != nil {
			return found, "", err
		}
		s.first.topics = topicsOf(metadata)
		if patterns := p.unmatched(metadata.Topics); len(patterns) > 0 {
			out.Log(slog.LevelWarn, "a pattern matches no topic yet; patterns are regular expressions for whole names, so write a.* and not a*",
				slog.Any("patterns", patterns), slog.String("group", p.Group))
		}
	} else if p.Group != "" && p.Bounded {
		if err := s.dropStaleEnds(p, topicsOf(metadata)); err != nil {
			return found, "", err
		}
	}
	s.history.Note(fault.TheTopic(""))
	found = clusterInfo{history: &s.history, brokers: len(metadata.Brokers), pool: pool, recycle: !fetch.SeesRecords(client), earliest: earliest, starts: s.starts, ends: s.ends}
	found.decompressor, _ = client.OptValue(kgo.WithDecompressor).(kgo.Decompressor)
	found.standalone, found.hooked = s.standalone, produce.SeesSentRecords(client)
	found.versions, found.topics, found.inputs = commitVersions(client, metadata), topicsOf(metadata), metadata.Topics
	return found, cluster.Identify(metadata), nil
}

// checkTopics fails for a topic that this client may not read, and for a compacted retry topic.
func (s *source) checkTopics(ctx context.Context, p *Settings, client *kgo.Client, topics []kmsg.MetadataResponseTopic) error {
	for _, t := range topics {
		name := cluster.Text(t.Topic)
		if err := cluster.CheckRight(t, kmsg.ACLOperationRead); err != nil {
			return err
		}
		if p.RetryTopics[name] > 0 {
			if configs, err := cluster.ReadTopicConfig(ctx, client, name); err != nil {
				return err
			} else if configs.Compacted() {
				return cluster.CompactionError(name, "dead letters or retries")
			}
		}
		if cluster.StatesRights(t) { // otherwise only a fetch can show that it works
			s.history.Note(fault.TheTopic(name))
		}
	}
	return nil
}

func (s *source) resolve(ctx context.Context, p *Settings, client *kgo.Client, ids []cluster.PartitionID) (err error) {
	earliest := !p.StartLatest && p.StartAt.IsZero()
	if p.StartLatest && p.Group != "" && !p.Bounded && len(ids) == 0 {
		if err := checkHasRun(ctx, client, p.Group); err != nil {
			return err
		}
	}
	if p.Bounded || !earliest {
		if s.ends, err = p.AwaitOffsets(ctx, client, ids, cluster.AtEnd); err != nil {
			return err
		}
	}
	if !earliest {
		s.starts = maps.Clone(s.ends)
	}
	if !p.StartAt.IsZero() {
		timed, err := p.AwaitOffsets(ctx, client, ids, max(p.StartAt.UnixMilli(), 0))
		if err != nil {
			return err
		}
		maps.DeleteFunc(timed, func(_ cluster.PartitionID, offset int64) bool { return offset < 0 })
		maps.Copy(s.starts, timed)
	}
	maps.DeleteFunc(s.starts, func(id cluster.PartitionID, _ int64) bool { return p.RetryTopics[id.Topic] > 0 })
	if p.Selection != nil {
		if err := p.moveEnds(ctx, client, s.ends); err != nil {
			return err
		}
	}
	s.resolved = true
	return nil
}
