package replay

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func costed(cost, limit string) string {
	return "costs: {tokens: {" + cost + "}}\n" + perUser("cost: tokens, "+limit)
}

// usage returns a log of one user's requests, and the time in milliseconds and the tokens of each.
func usage() (text string, requests [][2]int64) {
	random, now := rand.New(rand.NewPCG(7, 8)), int64(start*1000)
	return "time,user,in,out\n" + lines(3000, func(int) string {
		now += random.Int64N(800)
		in, out := random.Int64N(1500), random.Int64N(500)
		requests = append(requests, [2]int64{now, in + out})
		return fmt.Sprintf("%d,ada,%d,%d", now, in, out)
	}), requests
}

func TestCostsAreChargedAsByNaiveModels(t *testing.T) {
	const limit = 140_000
	text, requests := usage()
	for cost, before := range map[string]int64{"": 0, "before: 1200, after: json usage.total_tokens": 1200} {
		var want CostReport
		var denied, peak int64
		used, asked := map[int64]int64{}, map[int64]int64{}
		for _, request := range requests {
			minute, tokens := request[0]/60_000, request[1]
			first := tokens
			if before > 0 {
				first = before
			}
			if want.Amount += tokens; used[minute]+first > limit {
				denied, want.Denied = denied+1, want.Denied+tokens
			} else {
				used[minute] += tokens
			}
			peak = max(peak, asked[minute]+max(first, tokens))
			asked[minute] += tokens
		}
		replay := func(count int64) *Report {
			set := load(t, costed(cost, fmt.Sprint("unit: minute, requests_per_unit: ", count)))
			return run(t, Config{Rules: set, Logs: logs(text), Columns: []string{"tokens=in+out"}})
		}
		report := replay(limit)
		want.Name = "tokens"
		if rule := report.Rules[0]; report.Denied != denied || denied == 0 || *rule.Cost != want || rule.Peak.Highest != peak || report.Warnings != nil {
			t.Errorf("%q: want %d denied, %v and a peak of %d:\n%s", cost, denied, want, peak, textOf(t, report))
		}
		wantText(t, textOf(t, report), "140,000 tokens per minute", "tokens per minute  "+grouped(peak))
		bars := report.Rules[0].UseChart().Bars
		if tallest := slices.MaxFunc(bars, func(a, b timeBar) int { return int(a.Total() - b.Total()) }); len(bars) != len(asked) || tallest.Denied != peak-limit {
			t.Errorf("%q: the chart has %d bars for %d minutes, and the tallest is %v", cost, len(bars), len(asked), tallest)
		}
		if denied := replay(peak).Denied; denied > 0 {
			t.Errorf("%q: a limit at the peak denies %d", cost, denied)
		}
	}
}

func TestALimitAtThePeakOfACostDeniesNothing(t *testing.T) {
	random := rand.New(rand.NewPCG(9, 9))
	text := "msec,request_time,user,tokens\n" + lines(1000, func(i int) string {
		return fmt.Sprintf("%d.5,%d.25,ada,%d", start+i, random.IntN(90), random.IntN(400))
	})
	for _, algorithm := range []string{"fixed", "sliding", "counters", "log", "gcra"} {
		replay := func(count int64) RuleReport {
			limit := fmt.Sprintf("unit: minute, requests_per_unit: %d, algorithm: %s", count, algorithm)
			return run(t, Config{Rules: load(t, costed("before: 200, after: header X-Tokens", limit)), Logs: logs(text)}).Rules[0]
		}
		low := replay(5000)
		if at := replay(low.Peak.Highest); low.Denied == 0 || at.Denied > 0 {
			t.Errorf("%s: 5000 denies %d, and the peak of %d denies %d", algorithm, low.Denied, low.Peak.Highest, at.Denied)
		}
	}
}

func TestACostIsSettledWhenItsResponseEnds(t *testing.T) {
	set := load(t, costed("before: 60, after: json n", "unit: minute, requests_per_unit: 100"))
	for name, c := range map[string]struct {
		rows   string // each has the second at which it ended, the seconds that it took, and its tokens
		denied int64
	}{
		"a refund makes room":               {"1,1,10 2,0,10", 0},
		"but not while the response lasts":  {"9,9,10 2,0,10", 1},
		"a late one enlarges no new window": {"70,20,0 61,0,60 80,0,1", 1},
		"a late excess falls in the next":   {"70,20,160 80,0,1", 1},
	} {
		text := "msec,request_time,n,user\n"
		for row := range strings.FieldsSeq(c.rows) {
			var ended int
			_, _ = fmt.Sscan(strings.ReplaceAll(row, ",", " "), &ended)
			text += fmt.Sprint(start+ended, row[strings.Index(row, ","):], ",ada\n")
		}
		if report := run(t, Config{Rules: set, Logs: logs(text)}); report.Denied != c.denied {
			t.Errorf("%s:\n%s", name, textOf(t, report))
		}
	}
}

func TestEachKindOfAmountIsFound(t *testing.T) {
	const common = `192.0.2.1 - ada [29/Jan/2025:00:00:00 +0000] "GET /?n=40 HTTP/1.1" %s`
	const json = `{"time":1738108800,"remote_user":"ada",%s}`
	for _, c := range []struct {
		cost, line, fields string // the last has those of each line, between bars
		amount             int64
		warning            string
	}{
		{"after: status 401 5xx", common, "401 9|200 9|503 9|404 9", 2, ""},
		{"after: status 401", common, "499 0", 1, "no line has a final amount"}, // the caller left
		{"after: status 401", json, `"code":401`, 1, "--column tokens=COLUMN"},
		{"after: status 401", common, "401 9|429 9", 1, "the status 429 for 1 request"},
		{"before: 7, after: bytes", common, "200 500|304 -", 500, ""},
		{"before: query n", common, "200 9|200 9", 80, ""},
		{"before: header X-N", common, "200 9", 1, "so it counts as 1"},
		{"before: 5", common, "200 9", 5, ""},
		{"after: json usage.total", json, `"usage":{"total":30}|"tokens":"12"`, 42, ""},
		{"after: header X-Used", json, `"resp_headers":{"X-Used":["30"]}|"upstream_http_x_used":12.0`, 42, ""},
		{"before: 7, after: json n", json, `"n":30|"status":200|"status":500`, 37, "has no amount in 1 line, for which its before is charged"},
		{"before: 7, after: json n", json, `"m":30`, 7, "so only its before is charged"},
		{"", json, `"tokens":0.02|"tokens":3`, 4, "has a fraction in 1 line"},
		{"", json, `"tokens":1e300|"tokens":1e300`, 1<<53 - 1, ""},
	} {
		fields := strings.Split(c.fields, "|")
		report := run(t, Config{
			Rules: load(t, costed(c.cost, "unit: hour, requests_per_unit: 1000")), Columns: []string{"user=remote_user"},
			Logs: logs(lines(len(fields), func(i int) string { return fmt.Sprintf(c.line, fields[i]) })),
		})
		warnings := strings.Join(report.Warnings, "\n")
		if report.Rules[0].Cost.Amount != c.amount || !strings.Contains(warnings, c.warning) || c.warning == "" && warnings != "" {
			t.Errorf("%s, on %s:\n%s", c.cost, c.fields, textOf(t, report))
		}
	}
}

func TestAColumnOfStatusesIsNotTakenForAmounts(t *testing.T) {
	set := load(t, costed("after: status 401", "unit: hour, requests_per_unit: 2"))
	report := run(t, Config{Rules: set, Columns: []string{"tokens=code"}, Logs: table("user,code", "0,a,200", "1,a,401", "2,a,200", "3,a,401", "4,a,200")})
	if report.Denied != 1 || report.Rules[0].Cost.Amount != 2 {
		t.Error(textOf(t, report))
	}
}

func TestAnAmountThatIsNoNumberSkipsItsLine(t *testing.T) {
	report := run(t, Config{Rules: load(t, costed("", "unit: hour, requests_per_unit: 9")), Logs: table("user,tokens", "0,a,1", `1,a,"1,200"`, "2,a,-3", "3,a,inf")})
	wantText(t, textOf(t, report), "Skipped 3 lines", `log:3: "1,200", in the column "tokens", is no amount`)
}

func TestAPeakPastWhatALogCanCountSaysSo(t *testing.T) {
	set := load(t, costed("", "unit: hour, requests_per_unit: 9, algorithm: log"))
	wantText(t, textOf(t, run(t, Config{Rules: set, Logs: table("user,tokens", "0,a,70000", "1,a,70000")})), "100,000+")
}

func TestConcurrentLimitsAreNamedAsNotReplayed(t *testing.T) {
	const streams = "{name: streams, concurrent: 1}"
	set := load(t, "sources: {all: constant x}\ndescriptors: [{key: all, rate_limits: [{name: calls, unit: hour, requests_per_unit: 1}, "+streams+"]}]")
	report := run(t, Config{Rules: set, Logs: table("n", "0,1", "0,1")})
	wantText(t, textOf(t, report), "denied 1 ", "Not replayed, as it limits concurrent requests: all:streams.")
	alone := load(t, "descriptors: [{key: user, rate_limits: ["+streams+"]}]")
	wantText(t, refusal(t, Config{Rules: alone, Logs: table("user", "0,a")}), "it limits concurrent requests")
}
