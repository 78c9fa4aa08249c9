import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.serialization.StringDeserializer;

/**
 * Joins a group with Kafka's Java client and its default assignors, and prints the partition and the
 * value of each record. The arguments are the brokers, the group and the topic. SIGTERM makes it
 * commit and leave.
 */
public class Member {
  static volatile boolean stopping;

  public static void main(String[] args) {
    var main = Thread.currentThread();
    Runtime.getRuntime().addShutdownHook(new Thread(() -> {
      stopping = true;
      try {
        main.join();
      } catch (InterruptedException e) {
        throw new IllegalStateException(e);
      }
    }));
    Map<String, Object> config = Map.of("bootstrap.servers", args[0], "group.id", args[1],
        "auto.offset.reset", "earliest", "heartbeat.interval.ms", "100", "enable.metrics.push", "false");
    try (var consumer = new KafkaConsumer<>(config, new StringDeserializer(), new StringDeserializer())) {
      consumer.subscribe(List.of(args[2]));
      while (!stopping) {
        for (var record : consumer.poll(Duration.ofMillis(100))) {
          System.out.println("record " + record.partition() + " " + record.value());
        }
      }
    }
  }
}
