import io.apicurio.common.apps.config.DynamicConfigPropertyList;
import java.util.List;
import javax.enterprise.inject.Produces;
import javax.inject.Singleton;

/** Stands in for the list of settings that apicurio.pom.xml leaves out. */
@Singleton
public class Apicurio {
    @Produces
    DynamicConfigPropertyList noSettings() {
        return new DynamicConfigPropertyList(List.of());
    }
}
