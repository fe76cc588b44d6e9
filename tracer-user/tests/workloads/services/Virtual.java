import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.util.Scanner;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.locks.LockSupport;

/**
 * Answers each line of input, a shape and a number of milliseconds, on a new thread whose id it then says.
 * It also answers /direct?TEXT after asking its own second server for /for/direct?TEXT.
 */
public class Virtual {
    static final InetAddress LOOPBACK = InetAddress.getLoopbackAddress();
    static volatile Object sink;

    static void work(int millis) {
        for (long end = System.nanoTime() + millis * 1_000_000L; System.nanoTime() < end; ) {
            sink = new byte[1000];
        }
    }

    static void resumed(int millis) {
        for (int i = 0; i < 10; i++) {
            LockSupport.parkNanos(1_000_000);
            // A full collection moves the thread's object.
            if (i == 5) System.gc();
            work(millis / 10);
        }
    }

    /** A class's initializer pins its virtual thread in every release. */
    static class Pinned {
        static {
            for (int i = 0; i < 3; i++) LockSupport.parkNanos(20_000_000);
        }
    }

    record Connection(Socket socket, BufferedReader lines) {
        Connection(Socket socket) throws IOException {
            this(socket, new BufferedReader(new InputStreamReader(socket.getInputStream())));
        }

        String read() throws IOException {
            String first = lines.readLine();
            while (first != null && !lines.readLine().isEmpty()) {}
            return first;
        }

        void write(String head) throws IOException {
            socket.getOutputStream().write((head + "\r\n\r\n").getBytes());
        }
    }

    interface Handler {
        void handle(String target) throws IOException;
    }

    static int serve(Handler handler) throws IOException {
        var listener = new ServerSocket(0, 200, LOOPBACK);
        Thread.startVirtualThread(() -> accept(listener, handler));
        return listener.getLocalPort();
    }

    static void accept(ServerSocket listener, Handler handler) {
        try (var socket = listener.accept()) {
            Thread.startVirtualThread(() -> accept(listener, handler));
            var connection = new Connection(socket);
            for (String line; (line = connection.read()) != null; ) {
                handler.handle(line.split(" ")[1]);
                connection.write("HTTP/1.1 200 OK\r\nContent-Length: 0");
            }
        } catch (IOException error) {
            error.printStackTrace();
        }
    }

    public static void main(String[] arguments) throws Exception {
        int backend = serve(target -> LockSupport.parkNanos(2_000_000));
        var idle = new ConcurrentLinkedQueue<Connection>();
        int port = serve(target -> {
            var own = idle.poll();
            if (own == null) own = new Connection(new Socket(LOOPBACK, backend));
            own.write("GET /for" + target + " HTTP/1.1\r\nHost: test");
            own.read();
            idle.add(own);
        });
        System.out.println("port=" + port);
        for (var input = new Scanner(System.in); input.hasNext(); ) {
            String shape = input.next();
            int millis = input.nextInt();
            long from = System.nanoTime();
            var thread = switch (shape) {
                case "platform" -> Thread.ofPlatform().start(() -> work(millis));
                case "fresh" -> Thread.startVirtualThread(() -> work(millis));
                case "resumed" -> Thread.startVirtualThread(() -> resumed(millis));
                default -> Thread.startVirtualThread(() -> sink = new Pinned());
            };
            thread.join();
            System.out.println("from=" + from + " to=" + System.nanoTime() + " id=" + thread.threadId());
        }
    }
}
