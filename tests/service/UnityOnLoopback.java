import com.linecorp.armeria.server.Server;
import com.linecorp.armeria.server.ServerPort;
import io.unitycatalog.server.UnityCatalogServer;
import java.lang.reflect.Field;
import java.net.InetSocketAddress;

/** Starts Unity Catalog's server on 127.0.0.1. It has no setting for that, and would listen on every address. */
public class UnityOnLoopback {
    public static void main(String[] arguments) throws Exception {
        int port = Integer.parseInt(arguments[0]);
        UnityCatalogServer unity = UnityCatalogServer.builder().port(port).build();
        Server server = (Server) field(UnityCatalogServer.class, "server").get(unity);
        for (ServerPort listener : server.config().ports()) {
            field(ServerPort.class, "localAddress").set(listener, new InetSocketAddress("127.0.0.1", port));
        }
        unity.start();
        Thread.currentThread().join();
    }

    private static Field field(Class<?> owner, String name) throws Exception {
        Field field = owner.getDeclaredField(name);
        field.setAccessible(true);
        return field;
    }
}
