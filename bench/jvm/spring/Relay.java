import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.atomic.AtomicReference;
import java.util.stream.IntStream;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.springframework.kafka.core.DefaultKafkaConsumerFactory;
import org.springframework.kafka.core.DefaultKafkaProducerFactory;
import org.springframework.kafka.core.KafkaTemplate;
import org.springframework.kafka.listener.BatchMessageListener;
import org.springframework.kafka.listener.ConcurrentMessageListenerContainer;
import org.springframework.kafka.listener.ContainerProperties;
import org.springframework.kafka.support.TopicPartitionOffset;

/** A batch listener that sends each record on, and lets a batch be committed once all of it is confirmed. */
public final class Relay {
  public static void main(String[] args) throws InterruptedException, IOException {
    Harness.run(Relay::relay);
  }

  private static Harness.Clock relay(Harness.Job job) throws InterruptedException {
    String broker = job.broker(), in = job.in(), out = job.out();
    long[] ends = job.ends();
    var producers = new DefaultKafkaProducerFactory<>(
        Map.of(
            "bootstrap.servers", broker,
            "acks", "all",
            "enable.idempotence", true,
            "compression.type", "snappy",
            "linger.ms", 10,
            "batch.size", 256 << 10),
        new ByteArraySerializer(), new ByteArraySerializer());
    var consumers = new DefaultKafkaConsumerFactory<>(
        Map.of(
            "bootstrap.servers", broker,
            "group.id", job.group(),
            "isolation.level", "read_committed",
            "max.poll.records", 10_000,
            "fetch.max.bytes", 4 << 20,
            "receive.buffer.bytes", -1,
            "fetch.max.wait.ms", 20), // closing waits for the fetch in flight
        new ByteArrayDeserializer(), new ByteArrayDeserializer());
    var template = new KafkaTemplate<>(producers);
    template.setMicrometerEnabled(false);
    template.partitionsFor(out);

    var began = new AtomicReference<Harness.Clock>();
    var relayed = new AtomicLong();
    var open = job.openPartitions();
    BatchMessageListener<byte[], byte[]> listener = batch -> {
      if (began.get() == null) {
        began.compareAndSet(null, Harness.Clock.now());
      }
      List<CompletableFuture<?>> sends = new ArrayList<>(batch.size());
      for (ConsumerRecord<byte[], byte[]> r : batch) {
        sends.add(template.send(out, r.key(), Harness.JSON ? Order.discount(r.value()) : r.value()));
      }
      template.flush();
      sends.forEach(CompletableFuture::join);
      relayed.addAndGet(batch.size());
      for (ConsumerRecord<byte[], byte[]> r : batch) {
        if (r.offset() == ends[r.partition()] - 1) {
          open.countDown();
        }
      }
    };

    // The partitions are assigned by hand, so that no rebalance between the threads is timed.
    var properties = new ContainerProperties(IntStream.range(0, ends.length)
        .mapToObj(p -> new TopicPartitionOffset(in, p, 0L)).toArray(TopicPartitionOffset[]::new));
    properties.setAckMode(ContainerProperties.AckMode.BATCH);
    properties.setMicrometerEnabled(false);
    properties.setMessageListener(listener);
    var container = new ConcurrentMessageListenerContainer<>(consumers, properties);
    container.setConcurrency(Math.min(Runtime.getRuntime().availableProcessors(), ends.length));
    container.start();
    Harness.await(open, relayed::get);
    container.stop();
    var took = Harness.Clock.now().since(began.get());
    producers.destroy();
    return took;
  }
}
