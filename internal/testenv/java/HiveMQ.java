import com.hivemq.embedded.EmbeddedHiveMQ;
import java.nio.file.Files;
import java.nio.file.Path;

/** Runs a HiveMQ broker. The argument is its directory, which holds conf/config.xml. */
public class HiveMQ {
  public static void main(String[] args) throws Exception {
    var home = Path.of(args[0]);
    System.setProperty("hivemq.home", home.toString());
    EmbeddedHiveMQ.builder()
        .withConfigurationFolder(home.resolve("conf"))
        .withDataFolder(Files.createDirectories(home.resolve("data")))
        .withExtensionsFolder(Files.createDirectories(home.resolve("extensions")))
        .build()
        .start()
        .join();
    System.out.println("HiveMQ is ready");
    Thread.currentThread().join();
  }
}
