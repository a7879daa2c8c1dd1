package replay

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/cellproxy/cellproxy/internal/accesslog"
	"github.com/cellproxy/cellproxy/internal/rules"
)

// start is 2025-01-29T00:00:00Z.
const start = 1738108800

func load(t *testing.T, text string) *rules.Set {
	t.Helper()
	path := filepath.Join(t.TempDir(), "rules.yaml")
	if err := os.WriteFile(path, []byte("domain: site\n"+text), 0o600); err != nil {
		t.Fatal(err)
	}
	set, _, err := rules.Options{ForGateway: true}.Load(path)
	if err != nil {
		t.Fatal(err)
	}
	return set
}

func perUser(limit string) string { return "descriptors: [{key: user, rate_limit: {" + limit + "}}]" }

func logs(text string) []accesslog.Log {
	return []accesslog.Log{{Name: "log", Reader: strings.NewReader(text)}}
}

func run(t *testing.T, config Config) *Report {
	t.Helper()
	report, err := Run(config)
	if err != nil {
		t.Fatal(err)
	}
	return report
}

// table makes CSV of rows that start with a number of seconds.
func table(columns string, rows ...string) []accesslog.Log {
	text := "time," + columns + "\n"
	for _, row := range rows {
		seconds, rest, _ := strings.Cut(row, ",")
		n, _ := strconv.Atoi(seconds)
		text += fmt.Sprintf("%d,%s\n", start+n, rest)
	}
	return logs(text)
}

func textOf(t *testing.T, report *Report) string {
	t.Helper()
	var out strings.Builder
	if err := report.WriteText(&out); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

// traffic returns a log of about an hour, and each user's milliseconds in it.
func traffic() (string, map[int][]int64) {
	random, now := rand.New(rand.NewPCG(3, 4)), int64(start*1000)
	var text strings.Builder
	text.WriteString("time,user\n")
	times := map[int][]int64{}
	for range 5000 {
		now += random.Int64N(1500)
		user := int(random.ExpFloat64() * 8)
		times[user] = append(times[user], now)
		fmt.Fprintf(&text, "%d,%d\n", now, user)
	}
	return text.String(), times
}

func TestDenialsAreThoseOfNaiveModels(t *testing.T) {
	const count, period = 6, 60_000
	within := func(allowed []int64, from int64) int {
		i, _ := slices.BinarySearch(allowed, from)
		return len(allowed) - i
	}
	text, times := traffic()
	for name, fits := range map[string]func(allowed []int64, now int64) bool{
		"fixed": func(allowed []int64, now int64) bool { return within(allowed, now-now%period) < count },
		"log":   func(allowed []int64, now int64) bool { return within(allowed, now-period+1) < count },
		"gcra": func(allowed []int64, now int64) bool {
			var arrival int64
			for _, at := range append(slices.Clip(allowed), now) {
				arrival = max(arrival, at) + period/count
			}
			return arrival-now <= period
		},
	} {
		var denied, keysDenied, most int64
		for _, requests := range times {
			var allowed []int64
			for _, now := range requests {
				if fits(allowed, now) {
					allowed = append(allowed, now)
				}
			}
			own := int64(len(requests) - len(allowed))
			denied, keysDenied, most = denied+own, keysDenied+min(own, 1), max(most, own)
		}
		report := run(t, Config{Rules: load(t, perUser("unit: minute, requests_per_unit: 6, algorithm: "+name)), Logs: logs(text)})
		rule := report.Rules[0]
		got := []int64{report.Requests, report.Denied, rule.Denied, rule.Keys, rule.KeysDenied, rule.Top[0].Requests}
		if want := []int64{5000, denied, denied, int64(len(times)), keysDenied, most}; !slices.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", name, got, want)
		}
		var charted step
		for _, s := range report.timeline.steps {
			charted = step{allowed: charted.allowed + s.allowed, denied: charted.denied + s.denied}
		}
		if charted != (step{allowed: 5000 - denied, denied: denied}) || len(report.timeline.steps) > maxSteps {
			t.Errorf("%s: the timeline has %v in %d steps", name, charted, len(report.timeline.steps))
		}
	}
}

func TestALimitChosenFromThePeaksDeniesOnlyTheKeysAboveIt(t *testing.T) {
	text, _ := traffic()
	for _, name := range []string{"fixed", "sliding", "counters", "log", "gcra", "calendar"} {
		replay := func(count int64) RuleReport {
			unit := "minute"
			if name == "calendar" {
				unit = "day"
			}
			limit := fmt.Sprintf("unit: %s, requests_per_unit: %d, algorithm: %s", unit, count, name)
			return run(t, Config{Rules: load(t, perUser(limit)), Logs: logs(text)}).Rules[0]
		}
		chart := replay(2).Peak
		for _, limit := range []int64{chart.Median, chart.P90, chart.Highest - 1, chart.Highest} {
			within, _ := slices.BinarySearch(chart.sorted, limit+1)
			above, denied := int64(len(chart.sorted)-within), replay(limit).KeysDenied
			// A bucket refills while it is being emptied, so it can allow more than its count in a period.
			if name == "gcra" && denied < above {
				continue
			}
			if denied != above {
				t.Errorf("%s: %d keys have a peak above %d, and that limit denies %d", name, above, limit, denied)
			}
		}
	}
}

func TestSeveralLimitsAreChargedAsByAGateway(t *testing.T) {
	// The second request is over the minute's limit. The third finds room in the hour's only if the second was not charged.
	for name, c := range map[string]struct {
		minute, hour string
		want         []int64 // denials: of requests, by the minute's limit, and by the hour's
	}{
		"all or none":    {"", "", []int64{1, 1, 0}},
		"charge: always": {"", ", charge: always", []int64{2, 1, 1}},
		"a shadow":       {", shadow_mode: true", "", []int64{1, 1, 1}},
		"two shadows":    {", shadow_mode: true", ", shadow_mode: true", []int64{0, 1, 1}},
	} {
		set := load(t, fmt.Sprintf(`descriptors: [{key: user, rate_limits: [
  {name: m, unit: minute, requests_per_unit: 1%s}, {name: h, unit: hour, requests_per_unit: 2%s}]}]`, c.minute, c.hour))
		report := run(t, Config{Rules: set, Logs: table("user", "0,ada", "1,ada", "70,ada")})
		if got := []int64{report.Denied, report.Rules[0].Denied, report.Rules[1].Denied}; !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestQuotasDenyOnlyTogether(t *testing.T) {
	set := load(t, `descriptors:
  - {key: user, quota_mode: true, rate_limit: {unit: hour, requests_per_unit: 1}}
  - {key: team, quota_mode: true, rate_limit: {unit: hour, requests_per_unit: 2}}`)
	if report := run(t, Config{Rules: set, Logs: table("user,team", "0,ada,a", "1,ada,a", "2,ada,a")}); report.Denied != 1 {
		t.Error(textOf(t, report))
	}
}

func TestEachSourceIsFoundInEachFormat(t *testing.T) {
	set := load(t, `sources: {a: client, m: method, h: host, p: path, u: header user-agent, q: query id}
descriptors: [{key: a, descriptors: [{key: m, descriptors: [{key: h, descriptors: [{key: p, descriptors: [{key: u, descriptors: [
  {key: q, rate_limit: {unit: hour, requests_per_unit: 0}}]}]}]}]}]}]`)
	for name, text := range map[string]string{
		"combined":    `x.example:443 2001:db8::1 - - [29/Jan/2025:00:00:00 +0000] "GET //a/../b?id=7%262 HTTP/1.1" 200 5 "-" "my app"`,
		"keys' names": "time,a,m,h,p,u,q\n1738108800,2001:db8::2,get,X.example,/%62,my app,7&2\n",
		"nginx":       `{"msec":"1738108800.0","remote_addr":"2001:db8::3","host":"x.example","request":"GET /b?id=7%262 HTTP/2.0","http_user_agent":"my app"}`,
		"Caddy": `{"ts":1738108800.1,"request":{"client_ip":"2001:db8::4","method":"GET","host":"x.example:8443","uri":"/b?id=7%262",` +
			`"headers":{"User-Agent":["my app"]}}}`,
	} {
		report := run(t, Config{Rules: set, Logs: logs(text)})
		const want = `1  a=2001:db8::/64 m=GET h=x.example p=/b u="my app" q=7&2` + "\n"
		if got := textOf(t, report); !strings.HasSuffix(got, want) || report.Warnings != nil {
			t.Errorf("%s:\n%s", name, got)
		}
	}
}

func TestWhatALogLacksIsReported(t *testing.T) {
	set := load(t, `sources: {ip: client, path: path, session: cookie sid}
descriptors:
  - {key: ip, rate_limit: {unit: hour, requests_per_unit: 1}}
  - {key: path, rate_limit: {unit: hour, requests_per_unit: 1}}
  - {key: session, rate_limit: {unit: hour, requests_per_unit: 1}}
  - {key: user, rate_limit: {unit: hour, requests_per_unit: 1}}`)
	const at = " - - [29/Jan/2025:00:00:00 +0000] "
	report := run(t, Config{Rules: set, Logs: logs(`192.0.2.1` + at + `"GET / HTTP/1.1" 200 5
192.0.2.1` + at + `"\x16\x03\x01" 400 5
x.example` + at + `"GET / HTTP/1.1" 200 5`)})
	got := textOf(t, report)
	for _, want := range []string{
		"Replayed 2 requests", "denied 1 (50.0%)", "Skipped 1 line:\n" + `  log:3: the client "x.example" is not an IP address`,
		`no line has a value for the key "session": say where it is with --column session=COLUMN`, "Not replayed, as no line has its key user: user.",
	} {
		if !strings.Contains(got, want) {
			t.Errorf("the report lacks %q:\n%s", want, got)
		}
	}
	if report.Rules[0].Requests != 2 || report.Rules[1].Requests != 1 {
		t.Errorf("a request that is not HTTP should count for its address alone:\n%s", got)
	}
	if report := run(t, Config{Rules: set, Logs: table("cookie_sid", "0,x", "1,x", "2,")}); report.Denied != 1 || report.Unmatched != 1 {
		t.Error(textOf(t, report))
	}
}

func TestAgainstNamesWhoseAnswersChange(t *testing.T) {
	report := run(t, Config{
		Rules:   load(t, perUser("unit: hour, requests_per_unit: 2")),
		Against: load(t, perUser("unit: minute, requests_per_unit: 1")),
		Logs:    table("user", "0,fast", "1,fast", "2,fast", "3,slow", "100,slow", "200,slow", "300,slow"),
	})
	const want = `The rules of --against denied 2 (28.6%).
Newly denied: 2 requests from 1 key
  2  user=slow
Newly allowed: 1 request from 1 key
  1  user=fast
`
	if got := textOf(t, report); !strings.HasSuffix(got, want) {
		t.Error(got)
	}
}

func TestALogsTextCannotSteerATerminal(t *testing.T) {
	set := load(t, perUser("unit: hour, requests_per_unit: 0"))
	got := textOf(t, run(t, Config{Rules: set, Logs: table("user", "0,a\x1b[2J\u202eb\x9b", "1,"+strings.Repeat("\x07", 1000))}))
	if !strings.Contains(got, `user="a\x1b[2J\u202eb\x9b"`) || strings.ContainsAny(got, "\x1b\x07\u202e") || len(got) > 1000 {
		t.Errorf("%q", got)
	}
}

func TestStatisticsStayBoundedPastTheirKeys(t *testing.T) {
	const keys, heavy = 3 * maxKeys, 45
	var tally keyTally
	for i := range keys {
		tally.add("user=" + strconv.Itoa(i))
		if i%(keys/heavy+1) == 0 {
			tally.add("user=heavy")
		}
		if i == maxKeys-2 {
			if c := tally.denials(); c.Keys != maxKeys || c.KeysEstimated || c.Shortfall > 0 {
				t.Errorf("with %d keys, all should be exact: %+v", maxKeys, c)
			}
		}
	}
	if len(tally.counts) > maxKeys || len(tally.distinct.peaks) > maxKeys {
		t.Errorf("%d and %d keys are held", len(tally.counts), len(tally.distinct.peaks))
	}
	c := tally.denials()
	if c.Requests != keys+heavy || !c.KeysEstimated || max(c.Keys-keys, keys-c.Keys) > keys/100 {
		t.Errorf("got %+v", c)
	}
	if top := c.Top[0]; top.Key != "user=heavy" || top.Requests > heavy || top.Requests+c.Shortfall < heavy {
		t.Errorf("got %+v", c)
	}
}

func TestTheHighestPeakOfASampleIsOnlyALowerBound(t *testing.T) {
	var use ruleUse
	for i := range maxKeys + 1 {
		use.keys.add(hashOf(strconv.Itoa(i)), int64(i))
	}
	if peak := use.peak(); !peak.AtLeast || !strings.HasSuffix(peak.Figure(peak.Highest), "+") || strings.HasSuffix(peak.Figure(peak.P99), "+") {
		t.Errorf("got %s and %s", peak.Figure(peak.P99), peak.Figure(peak.Highest))
	}
}

func TestThePageIsDrawnForAnySpanOfTime(t *testing.T) {
	set := load(t, perUser("unit: hour, requests_per_unit: 1"))
	for _, seconds := range []int{0, 1, 159, 160, 86400, 30 * 365 * 86400} {
		report := run(t, Config{Rules: set, Logs: table("user", "0,a", fmt.Sprint(seconds, ",a"))})
		var out strings.Builder
		if err := report.WriteHTML(&out); err != nil {
			t.Fatal(err)
		}
		page := out.String()
		bars, ticks := strings.Count(page, `class="bar"`), strings.Count(page, `class="tick"`)
		if bars > maxSteps || ticks < 1 || ticks > 9 {
			t.Errorf("%d s: %d bars and %d ticks", seconds, bars, ticks)
		}
		if strings.Contains(page, "ZgotmplZ") { // what html/template puts for a value that it refuses
			t.Errorf("%d s: %s", seconds, page)
		}
		out.Reset()
		costly := load(t, costed("", "unit: hour, requests_per_unit: 5"))
		err := run(t, Config{Rules: costly, Logs: table("user,tokens", "0,a,0", fmt.Sprint(seconds, ",a,1e14"))}).WriteHTML(&out)
		if page := out.String(); err != nil || !strings.Contains(page, ": 100,000,000,000,000") || strings.Contains(page, "ZgotmplZ") {
			t.Errorf("%d s, with a cost: %v\n%s", seconds, err, page)
		}
	}
}
