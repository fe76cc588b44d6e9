import com.sun.net.httpserver.HttpServer;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.util.Scanner;
import java.util.concurrent.Executors;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.LockSupport;

/** Answers /sleep/N after N milliseconds. Each line of input makes it say how many it has answered. */
public class Sleepy {
    public static void main(String[] arguments) throws Exception {
        System.setProperty("sun.net.httpserver.nodelay", "true");
        var count = new AtomicInteger();
        var server = HttpServer.create(new InetSocketAddress(InetAddress.getLoopbackAddress(), 0), 50);
        server.createContext("/", exchange -> {
            LockSupport.parkNanos(1_000_000 * Long.parseLong(exchange.getRequestURI().getPath().split("/")[2]));
            count.incrementAndGet();
            exchange.sendResponseHeaders(200, 4);
            exchange.getResponseBody().write("done".getBytes());
            exchange.close();
        });
        server.setExecutor(Executors.newFixedThreadPool(4));
        server.start();
        System.out.println("port=" + server.getAddress().getPort());
        for (var input = new Scanner(System.in); input.hasNextLine(); input.nextLine()) {
            System.out.println("count=" + count.get());
        }
    }
}
