// Llm stands in for an application that serves a language model, so that the
// files beside it can be tried. It knows nothing of limits.
package main

import (
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"net/http"
	"strings"
	"time"
)

func main() {
	addr := flag.String("listen", "127.0.0.1:3000", "where to serve")
	flag.Parse()
	http.HandleFunc("/whoami", whoami)
	http.HandleFunc("POST /v1/chat/completions", complete)
	log.Fatal(http.ListenAndServe(*addr, nil))
}

var customers = map[string]struct{ account, plan string }{
	"Bearer key-ada": {"ada", "pro"},
	"Bearer key-bob": {"bob", "free"},
}

// whoami tells a gateway whose key a request has.
func whoami(w http.ResponseWriter, r *http.Request) {
	customer, known := customers[r.Header.Get("Authorization")]
	if !known {
		http.Error(w, "unknown API key", http.StatusUnauthorized)
		return
	}
	w.Header().Set("X-Account", customer.account)
	w.Header().Set("X-Plan", customer.plan)
}

// complete answers in the shape of OpenAI's API. It reports the usage whether or not the client asks for it.
func complete(w http.ResponseWriter, r *http.Request) {
	var request struct{ Stream bool }
	if err := json.NewDecoder(r.Body).Decode(&request); err != nil {
		http.Error(w, "the body is not JSON", http.StatusBadRequest)
		return
	}
	const answer, usage = "Limits can see responses.", `"usage":{"total_tokens":42}`
	if !request.Stream {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"choices":[{"message":{"content":%q}}],%s}`+"\n", answer, usage)
		return
	}
	w.Header().Set("Content-Type", "text/event-stream")
	for word := range strings.SplitAfterSeq(answer, " ") {
		fmt.Fprintf(w, `data: {"choices":[{"delta":{"content":%q}}]}`+"\n\n", word)
		if http.NewResponseController(w).Flush() != nil {
			return
		}
		time.Sleep(250 * time.Millisecond)
	}
	fmt.Fprintf(w, `data: {"choices":[],%s}`+"\n\ndata: [DONE]\n\n", usage)
}
