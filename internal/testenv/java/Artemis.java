import org.apache.activemq.artemis.core.config.impl.ConfigurationImpl;
import org.apache.activemq.artemis.core.server.JournalType;
import org.apache.activemq.artemis.core.server.embedded.EmbeddedActiveMQ;

/** Runs an Artemis broker that speaks only MQTT. The arguments are its host:port and its directory. */
public class Artemis {
  public static void main(String[] args) throws Exception {
    var config = new ConfigurationImpl();
    config.setBrokerInstance(new java.io.File(args[1]));
    config.addAcceptorConfiguration("mqtt", "tcp://" + args[0] + "?protocols=MQTT");
    config.setSecurityEnabled(false);
    config.setJMXManagementEnabled(false);
    config.setJournalType(JournalType.NIO);
    config.setJournalDatasync(false); // No test cuts the power.
    config.setMaxDiskUsage(-1); // By default it blocks publishers on a disk that is 90% full.
    new EmbeddedActiveMQ().setConfiguration(config).start();
    System.out.println("Artemis is ready");
    Thread.currentThread().join();
  }
}
