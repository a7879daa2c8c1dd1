package replay

import (
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
)

func perClient(limit string) string {
	return "sources: {ip: client}\ndescriptors: [{key: ip, rate_limit: {" + limit + "}}]"
}

func lines(n int, line func(i int) string) string {
	var text strings.Builder
	for i := range n {
		text.WriteString(line(i) + "\n")
	}
	return text.String()
}

func wantText(t *testing.T, got string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(got, want) {
			t.Errorf("%q is not in:\n%s", want, got)
		}
	}
}

func refusal(t *testing.T, config Config) string {
	t.Helper()
	report, err := Run(config)
	if err == nil {
		t.Fatalf("want an error, and got:\n%s", textOf(t, report))
	}
	return err.Error()
}

func TestTraefiksEvenlySpacedRequestsAreAllAllowed(t *testing.T) {
	config := Config{Rules: load(t, perClient("unit: second, requests_per_unit: 10, algorithm: gcra, burst: 4"))}
	text := lines(100, func(i int) string {
		came := time.Unix(start, int64(i)*1e8).UTC()
		return fmt.Sprintf(`{"ClientHost":"192.0.2.1","StartUTC":%q,"level":"info","msg":"","time":%q}`, came.Format(time.RFC3339Nano), came.Format(time.RFC3339))
	})
	config.Logs = logs(text)
	if report := run(t, config); report.Denied != 0 || report.Warnings != nil {
		t.Error(textOf(t, report))
	}
	config.Logs, config.Columns = logs(text), []string{"time=time"}
	wantText(t, textOf(t, run(t, config)), "time from time.", "denied 60 ", "whole seconds, which is too coarse for ip")
}

func TestATimeThatMayBeARequestsEndIsWarnedOf(t *testing.T) {
	set := load(t, perUser("unit: hour, requests_per_unit: 1"))
	const line = `{"time":1738108809,"started_at":1738108800,"user":"ada"}`
	wantText(t, textOf(t, run(t, Config{Rules: set, Logs: logs(line)})), "the time is from time: if started_at is when each request came, use --column time=started_at")
	if report := run(t, Config{Rules: set, Logs: logs(line), Columns: []string{"time=time"}}); report.Warnings != nil {
		t.Error(report.Warnings)
	}
}

func caddyLine(logger, headers string) string {
	return `{"level":"error","ts":1738108800.5,"logger":"` + logger + `","msg":"m","request":{"remote_ip":"192.0.2.1","proto":"HTTP/1.1","uri":"/",` +
		`"headers":{` + headers + `}},"status":502}`
}

func TestAServersMessagesAreNotRequests(t *testing.T) {
	set := load(t, perClient("unit: hour, requests_per_unit: 3"))
	messages := `{"level":"info","ts":1738108700.1,"msg":"serving initial configuration"}` + "\n" + caddyLine("http.log.error", "")
	report := run(t, Config{Rules: set, Logs: logs(lines(3, func(int) string { return messages + "\n" + caddyLine("http.log.access", "") }))})
	wantText(t, textOf(t, report), "Replayed 3 requests", "Read as Caddy's JSON", "Left out 6 other lines", "denied 0 ")
	wantText(t, refusal(t, Config{Rules: set, Logs: logs(messages)}), "only messages")

	// An application's own lines have a level and a message too.
	const own = `{"level":"info","ts":1738108800,"msg":"served","user":"ada","tokens":5}` + "\n" + `{"level":"error","ts":1738108800,"error":"EOF"}`
	for _, rules := range []string{perUser("unit: hour, requests_per_unit: 0"), "sources: {user: constant all}\n" + costed("", "unit: hour, requests_per_unit: 4")} {
		if report := run(t, Config{Rules: load(t, rules), Logs: logs(own)}); report.Requests != 1 || report.Denied != 1 {
			t.Error(textOf(t, report))
		}
	}
}

func TestARedactedValueIsMissing(t *testing.T) {
	const limit = "rate_limit: {unit: hour, requests_per_unit: 5}"
	for source, headers := range map[string]string{
		"header Authorization": `"Authorization":["REDACTED"]`, "bearer": `"Authorization":[]`, "cookie sid": `"Cookie":["REDACTED"]`,
		"cookie id": `"Cookie":["a=1; id=REDACTED"]`, "header X-Key": `"X-Key":["[Redacted]"]`, "header X-Token": `"X-Token":["Bearer ****"]`,
	} {
		text := lines(100, func(int) string { return caddyLine("http.log.access", headers) })
		sources := "sources: {path: path, caller: " + source + "}\n"
		both := load(t, sources+"descriptors: [{key: caller, "+limit+"}, {key: path, value: /login, "+limit+"}]")
		wantText(t, textOf(t, run(t, Config{Rules: both, Logs: logs(text)})), "denied 0 ", `Warning: the key "caller" is redacted in 100 lines`)
		alone := load(t, sources+"descriptors: [{key: caller, "+limit+"}]")
		wantText(t, refusal(t, Config{Rules: alone, Logs: logs(text)}), "is redacted in 100 lines")
	}
}

func TestClientsBehindABalancer(t *testing.T) {
	const nginx = `%s - - [29/Jan/2025:00:00:00 +0000] "GET / HTTP/1.1" 200 5 "-" "curl/8" "%s"`
	const caddy = `{"ts":1738108800,"request":{"remote_ip":%q,"headers":{"X-Forwarded-For":["203.0.113.66",%q]}}}`
	const envoy = `[2025-01-29T00:00:00.000Z] "GET / HTTP/1.1" 200 - 0 5 1 1 "%[2]s,%[1]s" "-" "-" "-" "-"`
	set := load(t, perClient("unit: hour, requests_per_unit: 1"))
	for name, c := range map[string]struct {
		line, peer, forwardedFor, trusted string // N is the client's number
		keys                              int64
		warning                           string
	}{
		"trusted":            {nginx, "10.0.0.1", "192.0.2.N", "10.0.0.0/8", 10, ""},
		"a forged first hop": {nginx, "10.0.0.1", "203.0.113.66, 192.0.2.N, 10.0.0.2", "10.0.0.0/8", 10, ""},
		"a line for each":    {caddy, "10.0.0.1", "192.0.2.N", "10.0.0.0/8", 10, ""},
		"only the header":    {envoy, "10.0.0.1", "192.0.2.N", "10.0.0.0/8", 10, ""},
		"already resolved":   {nginx, "192.0.2.N", "192.0.2.N", "", 10, ""},
		"no balancer":        {nginx, "192.0.2.N", "-", "", 10, ""},
		"not trusted":        {nginx, "10.0.0.1", "192.0.2.N", "", 1, "not believed in 10 requests, the first from 10.0.0.1: if that is your balancer, name it in --trusted-proxies"},
		"nor by Envoy's":     {envoy, "198.51.100.1", "192.0.2.N", "", 1, "the first from 198.51.100.1"},
		"another network":    {nginx, "10.0.0.1", "192.0.2.N", "172.16.0.0/12", 1, "the first from 10.0.0.1"},
		"a second balancer":  {nginx, "10.0.0.1", "192.0.2.N, 172.16.0.1", "10.0.0.0/8", 1, "the first from 172.16.0.1"},
		"not logged":         {nginx, "10.0.0.1", "-", "10.0.0.0/8", 1, "a trusted proxy is counted as the client of 10 requests"},
		"some lack it":       {`{"time":1738108800,"ip":"%s"}` + "\n" + `{"time":1738108800,"ip":"%s"}`, "192.0.2.N", "-", "", 10, "the client is missing from 10 lines"},
		"neither":            {nginx, "10.0.0.1", "-", "", 1, "every request is from 10.0.0.1"},
	} {
		config := Config{Rules: set, Logs: logs(lines(10, func(i int) string {
			return strings.ReplaceAll(fmt.Sprintf(c.line, c.peer, c.forwardedFor), ".N", fmt.Sprint(".", i))
		}))}
		if c.trusted != "" {
			config.TrustedProxies = []netip.Prefix{netip.MustParsePrefix(c.trusted)}
		}
		report := run(t, config)
		if warnings := strings.Join(report.Warnings, "\n"); report.Rules[0].Keys != c.keys || !strings.Contains(warnings, c.warning) || c.warning == "" && warnings != "" {
			t.Errorf("%s:\n%s", name, textOf(t, report))
		}
	}
}

func TestRulesThatNoLineCanMeetAreAnError(t *testing.T) {
	const line = `{"time":1738108800,"uid":"ada","path":"/a?xid=%20"}`
	set := load(t, perUser("unit: hour, requests_per_unit: 0"))
	wantText(t, refusal(t, Config{Rules: set, Logs: logs(line)}), "no limit can be replayed", "--column user=COLUMN", "columns are time, uid, path")
	wantText(t, textOf(t, run(t, Config{Rules: set, Logs: logs(line), Columns: []string{"user = UID"}})), "user from uid", "denied 1 ")

	byQuery := load(t, "sources: {user: query id}\n"+perUser("unit: hour, requests_per_unit: 0"))
	wantText(t, refusal(t, Config{Rules: byQuery, Logs: logs(line)}), "no line has its key user")
	// A value that no line has is a finding, and no error.
	login := load(t, "descriptors: [{key: path, value: /login, rate_limit: {unit: hour, requests_per_unit: 0}}]")
	wantText(t, textOf(t, run(t, Config{Rules: login, Logs: logs(line)})), "No request met path_/login.")
}

func TestAColumnTakesThePlaceOfAnyGuess(t *testing.T) {
	set := load(t, perUser("unit: minute, requests_per_unit: 1"))
	const text = "time,came,user,login\n1738108800,1738108800,ada,ada\n1738108900,1738108801,bob,ada\n1738108900,1738108802,ada,\n"
	report := run(t, Config{Rules: set, Logs: logs(text), Columns: []string{"time=came", "user=login"}})
	if report.Denied != 1 || report.Unmatched != 1 {
		t.Error(textOf(t, report))
	}
	for want, columns := range map[string][]string{
		`no line has a value in "name". The log's columns are time, came, user, login`: {"user=name"},
		`no limit has the key or cost "User": use one of user, time`:                   {"User=login"},
		"lacks a name or a column": {"user"},
		"only for a cost":          {"user=user+login"},
		`names "user" twice`:       {"user=a", "user=b"},
		"--column time=COLUMN":     {"time=when"},
	} {
		wantText(t, refusal(t, Config{Rules: set, Logs: logs(text), Columns: columns}), want)
	}
}

func TestKeysWithOneSourceCannotHaveTwoColumns(t *testing.T) {
	const limit = "rate_limit: {unit: minute, requests_per_unit: 1}"
	set := load(t, "sources: {user: header X-User, login: header X-User}\ndescriptors: [{key: user, "+limit+"}, {key: login, "+limit+"}]")
	const text = "time,a,b\n1738108800,ada,bob\n"
	wantText(t, refusal(t, Config{Rules: set, Logs: logs(text), Columns: []string{"user=a", "login=b"}}), `["login" "user"]`, "same source")
	if report := run(t, Config{Rules: set, Logs: logs(text), Columns: []string{"user=a", "login=a"}}); report.Requests != 1 {
		t.Error(textOf(t, report))
	}
}

func TestAPatternReadsAnyText(t *testing.T) {
	report := run(t, Config{
		Rules:   load(t, perClient("unit: minute, requests_per_unit: 1")),
		Pattern: regexp.MustCompile(`^(?<time>\S+) \w+: from (?<client>\S+)`), // which starts as syslog's lines do
		Logs:    logs("2025-01-29T00:00:00Z login: from 192.0.2.1\nstarted\n2025-01-29T00:00:01Z search: from 192.0.2.1:80 again\n"),
	})
	if report.Warnings != nil {
		t.Error(report.Warnings)
	}
	wantText(t, textOf(t, report), "Replayed 2 requests", "denied 1 ", "log:2: it does not match --pattern")
}

func TestRequestsThatMayBeLoggedTwiceAreWarnedOf(t *testing.T) {
	const common = `192.0.2.1 - - [29/Jan/2025:00:00:00 +0000] "GET / HTTP/1.1" 200 5` + "\n"
	const istio = `{"start_time":"2025-01-29T00:00:00Z","downstream_remote_address":"192.0.2.1:1","upstream_cluster":"%s|80||"}` + "\n"
	set := load(t, perClient("unit: hour, requests_per_unit: 1"))
	for text, want := range map[string]string{
		"web-1  | " + common + "web-2  | " + common:                    "",
		"web-1  | " + common + "app-1  | " + common:                    "(web, app)",
		fmt.Sprintf(istio, "inbound") + fmt.Sprintf(istio, "outbound"): "(inbound, outbound)",
		common + caddyLine("http.log.access", ""):                      "(a common or combined log, Caddy's JSON)",
	} {
		got := strings.Join(run(t, Config{Rules: set, Logs: logs(text)}).Warnings, "")
		if !strings.Contains(got, want) || want == "" && got != "" {
			t.Errorf("%s: got %q", text, got)
		}
	}
}

func TestACopyOfALogIsWarnedOf(t *testing.T) {
	copies := slices.Concat(table("user", "0,a", "1,a"), table("user", "0,a", "1,a"))
	wantText(t, textOf(t, run(t, Config{Rules: load(t, perUser("unit: hour, requests_per_unit: 2")), Logs: copies})), "seem to be copies")
}

func TestAServersColumnIsNotTakenForAParameterOfItsName(t *testing.T) {
	set := load(t, `sources: {status: query status, request: path}
descriptors: [{key: request, descriptors: [{key: status, rate_limit: {unit: hour, requests_per_unit: 0}}]}]`)
	for _, line := range []string{
		`192.0.2.1 - - [29/Jan/2025:00:00:00 +0000] "GET /a?status=open HTTP/1.1" 200 5`,
		`{"ts":1738108800,"request":{"proto":"HTTP/1.1","uri":"/a?status=open"},"status":200}`,
	} {
		wantText(t, textOf(t, run(t, Config{Rules: set, Logs: logs(line)})), "1  request=/a status=open")
	}
}

func TestAShadowsFigureIsNotCalledThatOfAnEnforcedRule(t *testing.T) {
	report := run(t, Config{Rules: load(t, "descriptors: [{key: user, shadow_mode: true, rate_limit: {unit: hour, requests_per_unit: 1}}]"), Logs: table("user", "0,a", "1,a")})
	var page strings.Builder
	if err := report.WriteHTML(&page); err != nil {
		t.Fatal(err)
	}
	for _, got := range []string{textOf(t, report), page.String()} {
		if wantText(t, got, "over it in shadow mode. Enforced, it may deny another number"); strings.Contains(got, "were enforced") {
			t.Error(got)
		}
	}
}

func TestAParameterOrACookieBringsNoOtherWithIt(t *testing.T) {
	const limits = `
descriptors:
  - {key: user, rate_limit: {unit: hour, requests_per_unit: 1}}
  - {key: plan, rate_limit: {unit: hour, requests_per_unit: 9}}`
	const byQuery, byCookie = "sources: {user: query u, plan: query p}", "sources: {user: cookie u, plan: cookie p}"
	for name, c := range map[string]struct {
		sources, columns, row string // N is the row's number
		given                 []string
		users                 int64
	}{
		"a redacted parameter":   {byQuery, "uri", "/?u=REDACTED&p=free", nil, 0},
		"a redacted cookie":      {byCookie, "cookie", "u=REDACTED; p=free", nil, 0},
		"a parameter's --column": {byQuery, "uri,login", "/?u=x&p=free,N", []string{"user=login"}, 3},
		"a cookie's --column":    {byCookie, "cookie,login", "u=x; p=free,N", []string{"user=login"}, 3},
		"a repeated parameter":   {byQuery, "uri", "/?u=aN&p=free&%75=bN", nil, 6},
		"the whole header":       {"sources: {user: header Cookie, plan: cookie p}", "cookie", "u=N; p=free", nil, 3},
	} {
		text := "time," + c.columns + "\n" + lines(3, func(i int) string { return fmt.Sprint(start, ",", strings.ReplaceAll(c.row, "N", fmt.Sprint(i))) })
		report := run(t, Config{Rules: load(t, c.sources+limits), Logs: logs(text), Columns: c.given})
		if report.Denied != 0 || report.Rules[0].Keys != c.users || report.Rules[1].Requests != 3 {
			t.Errorf("%s:\n%s", name, textOf(t, report))
		}
	}
}
