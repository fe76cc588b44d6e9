import com.sun.net.httpserver.HttpServer;
import java.net.InetSocketAddress;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;

/** An HTTP server with a pool of threads. /recount keeps the monitor that /item needs. */
public class Inventory {
    static volatile double sink;

    static void compute(long nanos) {
        for (long end = System.nanoTime() + nanos; System.nanoTime() < end; )
            for (int step = 0; step < 1000; step++) sink += Math.sqrt(step);
    }

    synchronized void lookUp() {
        compute(100_000);
    }

    synchronized void recount() {
        compute(1_200_000_000L);
    }

    static void every(long millis, String name, Runnable job) {
        Executors.newSingleThreadScheduledExecutor(task -> new Thread(task, name))
                .scheduleWithFixedDelay(job, 0, millis, TimeUnit.MILLISECONDS);
    }

    public static void main(String[] arguments) throws Exception {
        var inventory = new Inventory();
        every(1000, "janitor", () -> {});
        every(20, "metrics", () -> compute(2_000_000));
        var mailers = Executors.newFixedThreadPool(8, task -> new Thread(task, "mailer"));
        for (int thread = 0; thread < 8; thread++) mailers.submit(() -> {});

        var server = HttpServer.create(new InetSocketAddress("127.0.0.1", 8000), 64);
        server.createContext("/", exchange -> {
            if (exchange.getRequestURI().getPath().equals("/recount")) inventory.recount();
            else inventory.lookUp();
            exchange.sendResponseHeaders(200, -1);
            exchange.close();
        });
        server.setExecutor(Executors.newFixedThreadPool(8));
        server.start();
    }
}
