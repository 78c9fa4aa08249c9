import java.io.IOException;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.atomic.AtomicLongArray;
import java.util.concurrent.atomic.AtomicReference;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.ConsumerGroupMetadata;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.kstream.TimeWindows;
import org.apache.kafka.streams.processor.internals.DefaultKafkaClientSupplier;
import org.apache.kafka.streams.state.Stores;

/** A Kafka Streams topology that sends each record on, does the JSON job, or counts the keys in windows. */
public final class Relay {
  public static void main(String[] args) throws InterruptedException, IOException {
    Harness.run(Relay::relay);
  }

  private static Harness.Clock relay(Harness.Job job) throws InterruptedException {
    int threads = Math.min(Runtime.getRuntime().availableProcessors(), job.ends().length);
    var properties = new Properties();
    properties.putAll(Map.of(
        "bootstrap.servers", job.broker(),
        "application.id", job.group(),
        "processing.guarantee", Harness.EXACTLY_ONCE ? "exactly_once_v2" : "at_least_once",
        "commit.interval.ms", 100,
        "num.stream.threads", threads,
        "state.dir", Path.of(System.getProperty("java.io.tmpdir"), "state").toString(),
        "enable.metrics.push", false));
    properties.putAll(Map.of(
        "producer.compression.type", "snappy",
        "producer.linger.ms", 10,
        "producer.batch.size", 256 << 10,
        "consumer.max.poll.records", 10_000,
        "consumer.fetch.max.bytes", 4 << 20,
        "consumer.receive.buffer.bytes", -1,
        "consumer.fetch.max.wait.ms", 20, // a fetch for finished partitions would hold the others up
        "consumer.heartbeat.interval.ms", 500, // the threads learn sooner that they are to share
        "buffered.records.per.partition", 20_000)); // or each poll would pause its partition

    var began = new AtomicReference<Harness.Clock>();
    var builder = new StreamsBuilder();
    var records = builder.stream(job.in(), Consumed.with(Serdes.ByteArray(), Serdes.ByteArray()))
        .peek((key, value) -> {
          if (began.get() == null) {
            began.compareAndSet(null, Harness.Clock.now());
          }
        });
    var windows = Arrays.stream(System.getProperty("windows").split(","))
        .map(millis -> Duration.ofMillis(Long.parseLong(millis))).toList();
    boolean counts = !windows.get(1).isZero();
    if (counts) {
      records = count(records, windows.get(0), windows.get(1), windows.get(2));
    } else if (Harness.JSON) {
      records = records.mapValues(Order::discount);
    }
    records.to(job.out(), Produced.with(Serdes.ByteArray(), Serdes.ByteArray()));

    var open = job.openPartitions();
    var committed = new AtomicLongArray(job.ends().length);
    var relayed = new AtomicLong();
    var clients = new ReportingClients((partition, offset) -> {
      long before = committed.getAndSet(partition, offset);
      relayed.addAndGet(offset - before);
      if (offset > before && offset == job.ends()[partition]) {
        open.countDown();
      }
    });
    try (var streams = new KafkaStreams(builder.build(), properties, clients);
        var admin = Admin.create(Map.of("bootstrap.servers", job.broker()))) {
      // It starts paused, so that no rebalance between the threads is timed.
      streams.pause();
      streams.start();
      while (counts ? !isAssigned(admin, job, threads) : !isBalanced(streams, job.ends().length, threads)) {
        Thread.sleep(10);
      }
      streams.resume();
      Harness.await(open, relayed::get);
      return Harness.Clock.now().since(began.get());
    }
  }

  /** Counts in memory, and emits the changed counts at each commit. */
  private static KStream<byte[], byte[]> count(
      KStream<byte[], byte[]> records, Duration size, Duration advance, Duration grace) {
    return records.groupByKey()
        .windowedBy(TimeWindows.ofSizeAndGrace(size, grace).advanceBy(advance))
        .count(Materialized.as(Stores.inMemoryWindowStore("counts", size.plus(grace), size, false)))
        .toStream()
        .map((window, count) -> KeyValue.pair(
            (new String(window.key()) + "@" + window.window().start()).getBytes(), count.toString().getBytes()));
  }

  private static boolean isBalanced(KafkaStreams streams, int partitions, int threads) {
    var tasks = streams.metadataForLocalThreads().stream()
        .mapToInt(thread -> thread.activeTasks().size()).summaryStatistics();
    return streams.state() == KafkaStreams.State.RUNNING
        && tasks.getSum() == partitions && tasks.getMin() >= partitions / threads;
  }

  /** Asks the group, since a paused task with a store does not start, and so is not listed by its thread. */
  private static boolean isAssigned(Admin admin, Harness.Job job, int threads) throws InterruptedException {
    try {
      var group = admin.describeConsumerGroups(List.of(job.group())).all().get().get(job.group());
      var owned = group.members().stream().mapToInt(member -> member.assignment().topicPartitions().size()).summaryStatistics();
      return owned.getCount() == threads && owned.getSum() == job.ends().length && owned.getMin() >= job.ends().length / threads;
    } catch (ExecutionException notKnownYet) {
      return false;
    }
  }

  private interface CommitListener {
    void committed(int partition, long offset);
  }

  /** The usual clients, which report the offsets that they have committed. */
  private static final class ReportingClients extends DefaultKafkaClientSupplier {
    private final CommitListener listener;

    ReportingClients(CommitListener listener) {
      this.listener = listener;
    }

    private void report(Map<TopicPartition, OffsetAndMetadata> offsets) {
      offsets.forEach((partition, commit) -> listener.committed(partition.partition(), commit.offset()));
    }

    @Override
    public Consumer<byte[], byte[]> getConsumer(Map<String, Object> config) {
      return new KafkaConsumer<>(config, new ByteArrayDeserializer(), new ByteArrayDeserializer()) {
        @Override
        public void commitSync(Map<TopicPartition, OffsetAndMetadata> offsets) {
          super.commitSync(offsets);
          report(offsets);
        }
      };
    }

    @Override
    public Producer<byte[], byte[]> getProducer(Map<String, Object> config) {
      return new KafkaProducer<>(config, new ByteArraySerializer(), new ByteArraySerializer()) {
        private Map<TopicPartition, OffsetAndMetadata> offsets = Map.of();

        @Override
        public void sendOffsetsToTransaction(Map<TopicPartition, OffsetAndMetadata> sent, ConsumerGroupMetadata group) {
          super.sendOffsetsToTransaction(sent, group);
          offsets = Map.copyOf(sent);
        }

        @Override
        public void commitTransaction() {
          super.commitTransaction();
          report(offsets);
        }
      };
    }
  }
}
