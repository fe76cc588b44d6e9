// Answers /sleep/N after N milliseconds. Each line of input makes it say how many it has answered.
package main

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
	"os"
	"path"
	"strconv"
	"sync/atomic"
	"time"
)

func main() {
	var count int64
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		panic(err)
	}
	go http.Serve(listener, http.HandlerFunc(func(answer http.ResponseWriter, request *http.Request) {
		millis, _ := strconv.Atoi(path.Base(request.URL.Path))
		time.Sleep(time.Duration(millis) * time.Millisecond)
		atomic.AddInt64(&count, 1)
		fmt.Fprint(answer, "done")
	}))
	fmt.Printf("port=%d\n", listener.Addr().(*net.TCPAddr).Port)
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		fmt.Printf("count=%d\n", atomic.LoadInt64(&count))
	}
}
