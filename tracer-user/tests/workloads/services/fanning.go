// Answers /WAY?TEXT after asking a backend for /for/WAY?TEXT in that way. The backend's port is its
// argument. With none, it is that backend.
package main

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

type connection struct {
	net.Conn
	reader *bufio.Reader
}

var backend string
var idle = make(chan connection, 1000)
var client = http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 1000}}

// This asks on the caller's goroutine through a pool of connections, as database drivers do.
func direct(target string) {
	var own connection
	select {
	case own = <-idle:
	default:
		socket, err := net.Dial("tcp", backend)
		if err != nil {
			panic(err)
		}
		own = connection{socket, bufio.NewReader(socket)}
	}
	fmt.Fprintf(own, "GET %s HTTP/1.1\r\nHost: test\r\n\r\n", target)
	if _, err := http.ReadResponse(own.reader, nil); err != nil {
		panic(err)
	}
	idle <- own
}

func viaClient(target string) {
	answer, err := client.Get("http://" + backend + target)
	if err != nil {
		panic(err)
	}
	answer.Body.Close()
}

func twice(ask func(string)) func(string) {
	return func(target string) {
		var group sync.WaitGroup
		group.Add(2)
		for i := 0; i < 2; i++ {
			go func() {
				defer group.Done()
				ask(target)
			}()
		}
		group.Wait()
	}
}

var jobs = make(chan func(), 10000)
var workers int32

// A handler starts a worker if there are few. That takes anyone's jobs, and ends when it finds none.
func submit(job func()) {
	jobs <- job
	if atomic.AddInt32(&workers, 1) > 8 {
		atomic.AddInt32(&workers, -1)
		return
	}
	go func() {
		for {
			select {
			case job := <-jobs:
				job()
			default:
				atomic.AddInt32(&workers, -1)
				if len(jobs) == 0 {
					return
				}
				atomic.AddInt32(&workers, 1)
			}
		}
	}()
}

var ways = map[string]func(string){
	"/direct":    direct,
	"/client":    viaClient,
	"/fan":       twice(direct),
	"/fanclient": twice(viaClient),
	"/pooled": func(target string) {
		done := make(chan bool)
		submit(func() { direct(target); close(done) })
		<-done
	},
	"/unawaited": func(target string) {
		submit(func() { direct(target) })
		time.Sleep(10 * time.Millisecond)
	},
}

func main() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		panic(err)
	}
	handle := func(http.ResponseWriter, *http.Request) { time.Sleep(2 * time.Millisecond) }
	if len(os.Args) > 1 {
		backend = "127.0.0.1:" + os.Args[1]
		handle = func(_ http.ResponseWriter, request *http.Request) {
			ways[request.URL.Path]("/for" + request.RequestURI)
		}
		go func() {
			for range time.Tick(5 * time.Millisecond) {
				direct("/ping")
				viaClient("/ping")
			}
		}()
	}
	go http.Serve(listener, http.HandlerFunc(handle))
	fmt.Printf("port=%d\n", listener.Addr().(*net.TCPAddr).Port)
	io.Copy(io.Discard, os.Stdin)
}
