// Sorts, hashes and allocates on a few goroutines, so that the collector runs too.
package main

import (
	"crypto/sha256"
	"encoding/json"
	"sort"
	"strconv"
	"sync"
)

//go:noinline
func work(seed int) byte {
	words := make([]string, 5000)
	for i := range words {
		words[i] = strconv.Itoa((i + seed) * 7919 % 10007)
	}
	sort.Strings(words)
	text, _ := json.Marshal(words)
	return sha256.Sum256(text)[0]
}

func main() {
	var group sync.WaitGroup
	for worker := 0; worker < 3; worker++ {
		group.Add(1)
		go func() {
			defer group.Done()
			for seed := 0; seed < 500; seed++ {
				work(seed)
			}
		}()
	}
	group.Wait()
}
