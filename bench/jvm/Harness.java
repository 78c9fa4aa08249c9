import com.sun.management.OperatingSystemMXBean;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.lang.management.ManagementFactory;
import java.util.Arrays;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import java.util.function.LongSupplier;

/**
 * Has a peer do one job for each line of the standard input, and answers with a line of its timing. So
 * the JVM stays warm from round to round.
 *
 * <p>A line has the broker, the group, the input, the output, and the partitions' end offsets.
 */
final class Harness {
  /** Whether the peer does the JSON job, and whether it works in transactions. */
  static final boolean JSON = Boolean.getBoolean("json"), EXACTLY_ONCE = Boolean.getBoolean("exactlyOnce");

  record Job(String broker, String group, String in, String out, long[] ends) {
    /** Returns a latch with a count for each partition that has records. */
    CountDownLatch openPartitions() {
      return new CountDownLatch((int) Arrays.stream(ends).filter(end -> end > 0).count());
    }
  }

  /** Times in nanoseconds. */
  record Clock(long wall, long cpu, long compiling) {
    static Clock now() {
      var system = (OperatingSystemMXBean) ManagementFactory.getOperatingSystemMXBean();
      return new Clock(System.nanoTime(), system.getProcessCpuTime(),
          TimeUnit.MILLISECONDS.toNanos(ManagementFactory.getCompilationMXBean().getTotalCompilationTime()));
    }

    Clock since(Clock began) {
      return new Clock(wall - began.wall, cpu - began.cpu, compiling - began.compiling);
    }
  }

  interface Peer {
    /** Does the job, and returns how long that took. */
    Clock relay(Job job) throws InterruptedException;
  }

  static void run(Peer peer) throws InterruptedException, IOException {
    var jobs = new BufferedReader(new InputStreamReader(System.in));
    for (String line; (line = jobs.readLine()) != null; ) {
      String[] fields = line.split(" ");
      long[] ends = Arrays.stream(fields, 4, fields.length).mapToLong(Long::parseLong).toArray();
      Clock took = peer.relay(new Job(fields[0], fields[1], fields[2], fields[3], ends));
      System.gc(); // the next job is not to pay for this one's garbage
      System.out.println("{\"Wall\":" + took.wall + ",\"CPU\":" + took.cpu + ",\"Compiling\":" + took.compiling + "}");
    }
  }

  /** Waits until no partition is open, and exits if the count of relayed records stands still. */
  static void await(CountDownLatch open, LongSupplier relayed) throws InterruptedException {
    for (long seen = 0; !open.await(20, TimeUnit.SECONDS); seen = relayed.getAsLong()) {
      if (relayed.getAsLong() == seen) {
        System.err.println("stalled after " + seen + " records");
        System.exit(1);
      }
    }
  }
}
