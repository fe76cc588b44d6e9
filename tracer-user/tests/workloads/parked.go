// Goroutines that park, for the tests of the rows of async tasks. It runs one command for each line
// of its input, and answers with name=integer pairs.
package main

import (
	"bufio"
	"bytes"
	"fmt"
	"net"
	"os"
	"runtime"
	"sync"
	"syscall"
	"time"
	"unsafe"
)

func now() int64 {
	const monotonic = 1
	var ts syscall.Timespec
	syscall.RawSyscall(syscall.SYS_CLOCK_GETTIME, monotonic, uintptr(unsafe.Pointer(&ts)), 0)
	return ts.Nano()
}

func id() (number int) {
	buffer := make([]byte, 32)
	fmt.Sscanf(string(buffer[:runtime.Stack(buffer, false)]), "goroutine %d", &number)
	return
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

var (
	started sync.WaitGroup
	release = make(chan struct{})
	ping    = make(chan bool)
	socket  net.Conn
)

func idle() {
	started.Done()
	<-release
}

func pong() {
	for <-ping {
		ping <- true
	}
}

func listen(network string) {
	if network == "udp" {
		conn := must(net.ListenUDP(network, &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)}))
		socket = conn
		fmt.Printf("port=%d\n", conn.LocalAddr().(*net.UDPAddr).Port)
		return
	}
	listener := must(net.Listen(network, address(network, 0)))
	port := 0
	if tcp, ok := listener.Addr().(*net.TCPAddr); ok {
		port = tcp.Port
	}
	fmt.Printf("port=%d\n", port)
	socket = must(listener.Accept())
}

func address(network string, port int) string {
	if network == "unix" {
		return "socket"
	}
	return fmt.Sprintf("127.0.0.1:%d", port)
}

// Reads one byte, while the only thread that may run goroutines is kept busy.
func read() {
	runtime.GOMAXPROCS(1)
	done := make(chan int)
	go func() {
		own := id()
		must(socket.Read(make([]byte, 1)))
		done <- own
	}()
	dump := make([]byte, 1<<16)
	for !bytes.Contains(dump[:runtime.Stack(dump, true)], []byte("[IO wait]")) {
		time.Sleep(time.Millisecond)
	}
	fmt.Printf("parked=%d\n", now())
	for {
		select {
		case reader := <-done:
			fmt.Printf("goroutine=%d\n", reader)
			return
		default:
		}
	}
}

func main() {
	fmt.Printf("pid=%d\n", os.Getpid())
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		var command, network string
		var number int
		fmt.Sscan(lines.Text(), &command, &number, &network)
		from, goroutine := now(), id()
		switch command {
		case "park":
			started.Add(number)
			for i := 0; i < number; i++ {
				go idle()
			}
			started.Wait()
		case "release":
			close(release)
		case "ping":
			go pong()
			for i := 0; i < number; i++ {
				ping <- true
				<-ping
			}
			ping <- false
		case "listen":
			listen(network)
			continue
		case "dial":
			socket = must(net.Dial(network, address(network, number)))
		case "read":
			read()
			continue
		case "write":
			writer := make(chan int)
			go func() {
				must(socket.Write([]byte{0}))
				writer <- id()
			}()
			goroutine = <-writer
		}
		fmt.Printf("from=%d to=%d goroutine=%d\n", from, now(), goroutine)
	}
}
