// tasks switch COUNT [FILE]: two goroutines on one processor wake each other so many times, and it prints
// as JSON what that took. tasks serve 0 [FILE]: answers HTTP requests on loopback, and prints its port.
// With FILE, Go's own tracer writes there meanwhile.
package main

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"runtime"
	"runtime/trace"
	"sort"
	"strconv"
	"time"
)

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// The figures are those of `time_steps` in common.h.
func pingPong(switches int) {
	const batch = 50
	runtime.GOMAXPROCS(1)
	ping, pong := make(chan int), make(chan int)
	go func() {
		for value := range ping {
			pong <- value
		}
	}()
	times := make([]int, switches/batch)
	start := time.Now()
	for index := range times {
		began := time.Now()
		for made := 0; made < batch; made += 2 {
			ping <- made
			<-pong
		}
		times[index] = int(time.Since(began))
	}
	loop := time.Since(start)
	sort.Ints(times)
	fmt.Printf("{\"loop\": %d, \"undisturbed\": %d}\n", loop, times[len(times)/20]/batch)
}

func serve() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(err)
	fmt.Println(listener.Addr().(*net.TCPAddr).Port)
	check(http.Serve(listener, http.HandlerFunc(func(answer http.ResponseWriter, _ *http.Request) {
		answer.Header().Set("Content-Type", "application/json")
		io.WriteString(answer, `{"id": 12345, "name": "a teapot", "stock": 100000}`)
	})))
}

func main() {
	if len(os.Args) > 3 {
		file, err := os.Create(os.Args[3])
		check(err)
		check(trace.Start(file))
		defer trace.Stop()
	}
	count, err := strconv.Atoi(os.Args[2])
	check(err)
	if os.Args[1] == "serve" {
		serve()
	} else {
		pingPong(count)
	}
}
