package relay

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/internal/resp"
	"github.com/cellproxy/cellproxy/proxy"
)

func TestAValueOf512MBStreamsBothWays(t *testing.T) {
	p := harness.StartProcess(t, harness.Command(t, "--upstream", testredis.Start(t).Addr, "--timeout", "30s"))
	const size = 512 << 20
	block := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(block)
	w, sent, received := harness.Dial(t, p.Address), crc32.NewIEEE(), crc32.NewIEEE()
	w.WriteRaw(fmt.Appendf(nil, "*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$%d\r\n", size))
	for i := range size / len(block) {
		copy(block, strconv.Itoa(i))
		sent.Write(block)
		w.WriteRaw(block)
	}
	w.WriteRaw([]byte("\r\n"))
	w.Hears("OK")

	w.Send("GET k", "CL.THROTTLE after 4 1 3600")
	harness.RequireRepeated(t, w, fmt.Sprintf("$%d\r\n", size), 1)
	if _, err := io.CopyBuffer(received, io.LimitReader(w.Conn, size), block); err != nil || received.Sum32() != sent.Sum32() {
		t.Fatalf("the value came back changed: %v", err)
	}
	harness.RequireRepeated(t, w, "\r\n", 1)
	w.Hears("[0 5 4 -1 3600]")
	harness.RequireUnder64MB(t, p)
}

func TestAClientThatStopsReadingSlowsOnlyItself(t *testing.T) {
	p := harness.StartProcess(t, harness.Command(t, "--upstream", testredis.Start(t).Addr, "--timeout", "30s"))
	stalled, other, value := harness.Dial(t, p.Address), harness.Dial(t, p.Address), strings.Repeat("v", 1<<20)
	other.Do("SET", "large", value)
	stalled.WriteRaw([]byte("CL.THROTTLE k 999 1 3600\r\n" + strings.Repeat("GET large\r\n", 100) + "SET done 1\r\n"))
	harness.Eventually(t, "Redis has made every reply", func() bool { return other.Do("EXISTS", "done") == "1" })
	for i := range 200 {
		other.Expect("CL.THROTTLE k 999 1 3600", "[0 1000 "+strconv.Itoa(998-i)+" ...]")
	}
	harness.RequireRepeated(t, stalled, "*5\r\n:0\r\n:1000\r\n:999\r\n:-1\r\n:3600\r\n", 1)
	harness.RequireRepeated(t, stalled, "$1048576\r\n"+value+"\r\n", 100)
	stalled.Hears("OK")
	harness.RequireUnder64MB(t, p)
}

func TestALongPipelineMayBeWrittenBeforeAnyReplyIsRead(t *testing.T) {
	relayed := harness.StartProcess(t, harness.Command(t, "--upstream", testredis.Start(t).Addr, "--timeout", "30s"))
	embedded := harness.StartProcess(t, harness.Command(t))
	const (
		throttle, denial = "CL.THROTTLE k 4 1 3600 9\r\n", "*5\r\n:1\r\n:5\r\n:5\r\n:-1\r\n:0\r\n"
		get, value       = "*2\r\n$3\r\nGET\r\n$1\r\nv\r\n", "$26\r\nabcdefghijklmnopqrstuvwxyz\r\n"
	)
	harness.Dial(t, relayed.Address).Expect("SET v abcdefghijklmnopqrstuvwxyz", "OK")
	for _, tt := range []struct {
		name, addr, request, reply string
		count                      int
	}{
		{"throttles", relayed.Address, throttle, denial, 1_000_000},
		{"GETs", relayed.Address, get, value, 1_000_000},
		{"both in turn", relayed.Address, throttle + strings.Repeat(get, 20), denial + strings.Repeat(value, 20), 20_000},
		{"throttles on the embedded store", embedded.Address, throttle, denial, 1_000_000},
	} {
		t.Run(tt.name, func(t *testing.T) {
			w, thousand := harness.Dial(t, tt.addr), bytes.Repeat([]byte(tt.request), 1000)
			for range tt.count / 1000 {
				w.WriteRaw(thousand)
			}
			harness.RequireRepeated(t, w, tt.reply, tt.count)
			w.Expect("ECHO last", "last")
		})
	}
}

func TestMalformedInputGetsTheErrorOfRedisAfterTheRepliesThatAreDue(t *testing.T) {
	t.Parallel()
	straight := testredis.Start(t)
	tooLarge := "$2000000\r\n" + strings.Repeat("v", 2_000_000) + "\r\n"
	inputs := []string{
		"*x\r\n", "*2147483648\r\n", "*1\r\n$-2\r\n", "*1\r\n$9223372036854775807\r\n", "*2\r\n$3\r\nGET\r\n$536870913\r\n", "*1\r\n+PING\r\n",
		"*2\r\n$11\r\nCL.THROTTLE\r\n$1x\r\n", "GET \"k\r\n", "GET 'k'k\r\n",
		strings.Repeat("a", 64<<10+1), "*" + strings.Repeat("1", 64<<10),
	}
	if !straight.AtLeast(8, 6) { // which itself gives no reply to this
		inputs = append(inputs, "*3\r\n$3\r\nSET\r\n"+tooLarge+"PING\r\n")
	}
	harness.OnBothStores(t, proxy.Config{}, func(t *testing.T, p *harness.Sidecar) {
		for _, input := range inputs {
			redis, w := harness.Dial(t, straight.Addr), harness.Dial(t, p.Address)
			redis.WriteRaw([]byte(input))
			want := redis.Reply()
			if input == "GET 'k'k\r\n" && !harness.IsError(want) {
				continue // Valkey 9 joins the two parts
			}
			w.WriteRaw([]byte("CL.THROTTLE k 4 1 3600 0\r\nECHO due\r\nCL.THROTTLE k 4 1 3600 0\r\n" + input))
			w.Hears("[0 5 5 -1 0]", "due", "[0 5 5 -1 0]")
			got := w.Reply()
			if strings.Contains(got, "over cellproxy's limit") && len(input) > resp.MaxHeld {
				got = w.Reply() // the embedded store has refused it for its size first
			}
			if got != want || !harness.Matches(got, "-ERR Protocol error: ...") || !w.Closed() {
				t.Errorf("%.40q: got %s, want %s and the connection's end", input, got, want)
			}
		}
	})
}

func TestTheEndOfAnOversizeThrottleIsNeverRunAsCommands(t *testing.T) {
	t.Parallel()
	harness.OnBothStores(t, proxy.Config{}, func(t *testing.T, p *harness.Sidecar) {
		w, key := harness.Dial(t, p.Address), strings.Repeat("k", resp.MaxHeld)
		w.Expect("CL.THROTTLE "+key+" 4 1 3600", harness.CellError+"the request is over cellproxy's limit...", "CL.THROTTLE k 4 1 3600", "[0 5 4 -1 3600]")
		w.WriteRaw(fmt.Appendf(nil, "*3\r\n$11\r\nCL.THROTTLE\r\n$%d\r\n%s\r\nDEL k\r\n", len(key), key))
		if w.Hears(harness.CellError+"the request is over...", "-ERR Protocol error: expected '$', got 'D'"); !w.Closed() {
			t.Error("the connection is still open")
		}
		harness.Dial(t, p.Address).Expect("EXISTS k", "1")
	})
}
