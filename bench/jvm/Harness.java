import com.sun.management.OperatingSystemMXBean;
import java.lang.management.ManagementFactory;
import java.util.Arrays;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import java.util.function.LongSupplier;

/**
 * Runs a peer's relay over the input twice, first to warm the JVM up, and prints the second timing.
 *
 * <p>Arguments: broker, group, input, output, warm-up output, and the partitions' end offsets.
 */
final class Harness {
  record Job(String broker, String group, String in, String out, long[] ends) {
    /** Returns a latch with a count for each partition that has records. */
    CountDownLatch openPartitions() {
      return new CountDownLatch((int) Arrays.stream(ends).filter(end -> end > 0).count());
    }
  }

  record Clock(long wall, long cpu) {
    static Clock now() {
      var system = (OperatingSystemMXBean) ManagementFactory.getOperatingSystemMXBean();
      return new Clock(System.nanoTime(), system.getProcessCpuTime());
    }

    Clock since(Clock began) {
      return new Clock(wall - began.wall, cpu - began.cpu);
    }
  }

  interface Peer {
    /** Does the job, and returns how long that took. */
    Clock relay(Job job) throws InterruptedException;
  }

  static void run(String[] args, Peer peer) throws InterruptedException {
    long[] ends = Arrays.stream(args[5].split(",")).mapToLong(Long::parseLong).toArray();
    peer.relay(new Job(args[0], args[1] + "-warm-up", args[2], args[4], ends));
    Clock took = peer.relay(new Job(args[0], args[1], args[2], args[3], ends));
    System.out.println("{\"Wall\":" + took.wall + ",\"CPU\":" + took.cpu + "}");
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
