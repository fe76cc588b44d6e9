// Answers each line of input, a shape and a number of milliseconds, on a new goroutine. It says that
// goroutine's id as the runtime prints it. The shape "ask" makes a request of its own server.
package main

/*
#include <pthread.h>
#include <time.h>
#include <unistd.h>
static __thread volatile char local[200];
void backInGo(int);
static void in_c(int millis) {
#ifdef __x86_64__
	__asm__ volatile("mov $1, %%r14d" ::: "r14");
#endif
	if (millis < 0) usleep(-millis * 1000);
	for (clock_t end = clock() + millis * 1000; clock() < end;)
		for (int i = 0; i < 100000; i++) local[0]++;
}
static void *foreign(void *millis) {
	backInGo((long)millis);
	in_c((long)millis);
	return 0;
}
static void on_own_thread(long millis) {
	pthread_t thread;
	pthread_create(&thread, 0, foreign, (void *)millis);
	pthread_join(thread, 0);
}
static void ask_from_c(int socket) {
	char request[] = "GET /from-c HTTP/1.1\r\nHost: test\r\n\r\n", answer[4096];
	if (write(socket, request, sizeof request - 1) > 0 && read(socket, answer, sizeof answer) > 0) local[1]++;
}
*/
import "C"

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"runtime"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"
)

var sink int

// The goroutine of the latest handler or callback, and when the callback returned.
var other, returned int64

func goid() (id int64) {
	text := make([]byte, 64)
	fmt.Sscanf(string(text[:runtime.Stack(text, false)]), "goroutine %d", &id)
	return id
}

//go:noinline
func inGo(millis int) {
	for start := time.Now(); time.Since(start) < time.Duration(millis)*time.Millisecond; {
		for i := 0; i < 100000; i++ {
			sink += i
		}
	}
}

//export backInGo
func backInGo(millis C.int) {
	atomic.StoreInt64(&other, goid())
	inGo(int(millis))
	atomic.StoreInt64(&returned, now())
}

//go:noinline
func deep(depth int) int {
	var room [64]int
	room[depth%64] = depth
	if depth == 0 {
		return 0
	}
	return deep(depth-1) + room[depth%64]
}

//go:noinline
func shape(name string, millis int, server *net.TCPAddr) {
	switch name {
	case "go":
		inGo(millis)
	case "c":
		C.in_c(C.int(millis))
	case "foreign":
		C.on_own_thread(C.long(millis))
	case "grow":
		sink += deep(millis * 1000)
	case "syscall":
		pause := syscall.NsecToTimespec(int64(millis) * 1000000)
		for syscall.Nanosleep(&pause, &pause) != nil {
		}
	case "park":
		time.Sleep(time.Duration(millis) * time.Millisecond)
	case "ask":
		connection, _ := net.DialTCP("tcp", nil, server)
		fmt.Fprint(connection, "GET /from-go HTTP/1.1\r\nHost: test\r\n\r\n")
		connection.Read(make([]byte, 4096))
	case "askc":
		socket, _ := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
		syscall.Connect(socket, &syscall.SockaddrInet4{Port: server.Port, Addr: [4]byte{127, 0, 0, 1}})
		C.ask_from_c(C.int(socket))
	}
}

func now() int64 {
	var time syscall.Timespec
	syscall.RawSyscall(syscall.SYS_CLOCK_GETTIME, 1, uintptr(unsafe.Pointer(&time)), 0)
	return time.Nano()
}

func main() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		panic(err)
	}
	go http.Serve(listener, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		atomic.StoreInt64(&other, goid())
	}))
	fmt.Printf("pid=%d\n", os.Getpid())
	var name string
	var millis int
	for done := make(chan int64); ; {
		if count, _ := fmt.Scan(&name, &millis); count != 2 {
			return
		}
		from := now()
		go func() {
			shape(name, millis, listener.Addr().(*net.TCPAddr))
			done <- goid()
		}()
		id := <-done
		fmt.Printf("from=%d to=%d goid=%d other=%d returned=%d\n", from, now(), id,
			atomic.LoadInt64(&other), atomic.LoadInt64(&returned))
	}
}
