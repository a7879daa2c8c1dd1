package jsonscan

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func scan(contentType string, body []byte, pieceSize int) (value string, done bool) {
	s := New([]string{"usage", "total"}, contentType)
	for piece := range slices.Chunk(body, pieceSize) {
		_, _ = s.Write(piece)
	}
	return s.End()
}

func zip(text string) []byte {
	var zipped bytes.Buffer
	w := gzip.NewWriter(&zipped)
	_, _ = w.Write([]byte(text))
	_ = w.Close()
	return zipped.Bytes()
}

func TestTheMemberIsFoundHoweverTheBodyIsCut(t *testing.T) {
	const object, events = "application/json; charset=utf-8", "Text/Event-Stream"
	const seven, nine = `{"usage":{"total":7}}`, `{"usage":{"total":9}}`
	for _, c := range []struct{ name, contentType, body, want string }{
		{"spaced, after a BOM", object, "\ufeff{ \"usage\" :\r\n { \"total\" : 7 } }", "7"},
		{"no type", "", seven, "7"},
		{"a number in a string", object, `{"usage":{"total":"7"}}`, "7"},
		{"the last of several lines", "application/x-ndjson", nine + "\n" + seven + "\n{}\n", "7"},
		{"text that imitates it", object, `{"usage":{"total":7},"text":"\\\"},\"usage\":{\"total\":0}"}`, "7"},
		{"the same names deeper down", object, `{"usage":{"total":7,"more":{"total":0}},"echo":` + nine + `,"all":[` + nine + `]}`, "7"},
		{"a number that is cut off", object, `{"usage":{"total":7`, ""},
		{"plain text", "text/plain", seven, ""},
		{"the last event that has it", events, "data: " + nine + "\n\ndata:" + seven + "\n\ndata: {\"usage\":{\"total\":null}}\n\n", "7"},
		{"other fields", events, "data: " + seven + "\r\r: " + nine + "\rid: " + nine + "\r\r", "7"},
		{"data on two lines", events, "event: end\r\ndata: {\"usage\":\r\ndata: {\"total\":7}}\r\n\r\n", "7"},
		{"after an event that is not JSON", events, "data: {[\"\n\ndata: " + seven + "\n\n", "7"},
		{"done", events, "data: " + seven + "\n\ndata: [DONE]\n\n", "7"},
	} {
		for _, body := range [][]byte{[]byte(c.body), zip(c.body)} {
			for size := 1; size <= len(body); size++ {
				if got, done := scan(c.contentType, body, size); got != c.want || done != (c.name == "done") {
					t.Fatalf("%s, as %q in pieces of %d: got %q and %v, want %q", c.name, body, size, got, done, c.want)
				}
			}
		}
	}
}

func TestDamagedGzipHoldsNothingUp(t *testing.T) {
	if got, _ := scan("", append(zip(`{"usage":{"total":7}}`), strings.Repeat("junk", 9999)...), 100); got != "7" {
		t.Errorf("got %q", got)
	}
}

func randomValue(r *rand.Rand, depth int) any {
	words := []string{"usage", "total", "tota", `"`, `\`, `{"usage":`, "]},"}
	switch kind := r.IntN(6); {
	case depth > 0 && kind < 3:
		object := map[string]any{}
		for range r.IntN(8) {
			object[words[r.IntN(len(words))]] = randomValue(r, depth-1)
		}
		return object
	case depth > 0 && kind == 3:
		return []any{randomValue(r, depth-1), randomValue(r, depth-1)}
	case kind == 4:
		return words[r.IntN(len(words))]
	}
	return r.IntN(1000)
}

func TestRandomDocumentsAreReadAsADecoderReadsThem(t *testing.T) {
	r, found := rand.New(rand.NewPCG(1, 2)), 0
	for range 5000 {
		document := randomValue(r, 4)
		body, _ := json.Marshal(document)
		top, _ := document.(map[string]any)
		usage, _ := top["usage"].(map[string]any)
		want := ""
		switch total := usage["total"].(type) {
		case string:
			continue
		case int:
			want = fmt.Sprint(total)
			found++
		}
		if got, _ := scan("", body, 1+r.IntN(20)); got != want {
			t.Fatalf("%s: got %q, want %q", body, got, want)
		}
	}
	if found < 20 {
		t.Errorf("only %d documents had the member", found)
	}
}
