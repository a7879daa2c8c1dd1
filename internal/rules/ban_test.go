package rules

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/cellproxy/cellproxy/internal/algorithm"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/override"
)

// stored is rules under a table, whose clock a test moves.
type stored struct {
	*Set
	t   *testing.T
	now int64
}

func withTable(t *testing.T, text string) *stored {
	s := &stored{t: t, now: 1000}
	s.Set = mustCompile(t, text).With(&override.Table{Clock: func() int64 { return s.now }})
	return s
}

func (s *stored) change(c *override.Change, err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
	_ = s.table.Change(s.t.Context(), []*override.Change{c})
}

func (s *stored) ban(descriptor string, until int64) {
	s.t.Helper()
	s.change(s.Ban("d", request(descriptor)[0], override.Terms{Until: until}))
}

func (s *stored) lift(descriptor string) int {
	s.t.Helper()
	changes, err := s.Lift("d", request(descriptor)[0], "")
	if err != nil {
		s.t.Fatal(err)
	}
	_ = s.table.Change(s.t.Context(), changes)
	return override.Removed(changes, s.now)
}

func (s *stored) check(text string) *engine.Call {
	c, descriptors := new(engine.Call), request(text)
	s.Apply(c, "d", descriptors, slices.Repeat([]int64{1}, len(descriptors)))
	return c
}

func (s *stored) bans(text string) bool { return s.check(text).Source == engine.Ban }

// deny has every limit deny a request.
func (s *stored) deny(text string) {
	c := s.check(text)
	for i := range c.Charges {
		c.Charges[i].Verdict.Denied = true
	}
	s.BanDenied(c)
}

const banSources = "sources: {client: client, host: host, path: path, method: method, key: header X-Key, token: bearer, q: query q}\n"

func TestNoOtherSpellingGetsPastABan(t *testing.T) {
	for _, tt := range []struct{ ban, banned, free string }{
		{"ip=198.51.100.7", "ip=::ffff:198.51.100.7 | ip=::FFFF:c633:6407 | ip=198.51.100.7:443 | a=b ip=x ip=198.51.100.7", "ip=198.51.100.70 | IP=198.51.100.7"},
		{"ip=::ffff:198.51.100.7", "ip=198.51.100.7 | ip=198.51.100.7/32", "ip=198.51.100.0/24"},
		{"ip=198.51.100.7/32", "ip=198.51.100.7", "ip=198.51.100.6"},
		{"ip=::ffff:198.51.100.0/120", "ip=198.51.100.255 | ip=[::ffff:198.51.100.1]:80 | ip=198.51.100.128/25", "ip=198.51.101.0 | ip=198.51.100.0/22"},
		{"ip=2001:DB8:0::1", "ip=2001:db8::1 | ip=2001:db8:0:0:0:0:0:1%eth0", "ip=2001:db8::2"},
		{"ip=0.0.0.0/0", "ip=192.0.2.1", "ip=2001:db8::1 | ip=name"},
		{"client=2001:db8::1", "client=2001:db8::ffff | client=2001:db8::/64", "client=2001:db8:0:1::1"},
		{"client=2001:db8::/112", "client=2001:db8::1", "client=2001:db8:0:1::1"},
		{"client=2001:db8::/32", "client=2001:db8:5::1 | client=2001:db8:5::/64", "client=2001:db9::1"},
		{"client=198.51.100.0/24", "client=64:ff9b::198.51.100.7 | client=198.51.100.7:80", "client=unknown"},
		{"host=Example.COM method=post", "method=POST host=example.com.:443", "host=example.com | host=example.com AND method=POST"},
		{"path=/admin/", "path=/admin | path=//x/../%61dmin/?q", "path=/admin/x | path=/Admin"},
		{"token=secret", "token=" + tokenHash("secret") + " | token=secret", "token=Secret"},
		{"a=1 a=2", "a=2 b=3 a=1", "a=1 a=1 | a=2"},
		{"a=1:b=2", "a=1:b=2", "a=1 b=2"},
		{"a=" + strings.Repeat("long", 999), "a=" + strings.Repeat("long", 999), "a=" + strings.Repeat("long", 998)},
	} {
		s := withTable(t, banSources+domain("key: user, "+daily(5)))
		s.ban(tt.ban, 2000)
		for want, requests := range map[bool]string{true: tt.banned, false: tt.free} {
			for text := range strings.SplitSeq(requests, " | ") {
				if s.bans(text) != want {
					t.Errorf("under a ban on %.40s, %.40s is banned: %v", tt.ban, text, !want)
				}
			}
		}
		if s.lift(tt.ban) != 1 || s.table.Domain("d").HasBans() {
			t.Errorf("%.40s is not lifted", tt.ban)
		}
	}
}

func TestABanHoldsUnderEveryReadingOfAnHTTPRequest(t *testing.T) {
	s := withTable(t, banSources+domain("key: user, "+daily(5)))
	for _, ban := range []string{"key=stolen", "q=spam", "token=secret", "path=/a client=192.0.2.0/24", "user=ada"} {
		s.ban(ban, 2000)
	}
	for want, requests := range map[bool][]Request{
		true: {
			{Header: http.Header{"X-Key": {"good", "stolen"}}}, {Header: http.Header{"X-Key": {"stolen", "good"}}},
			{Target: "/?q=ham&q=%73pam"}, {Target: "/#?q=spam"}, {Header: http.Header{"Authorization": {"bearer  secret"}}},
			{Client: "192.0.2.1", Target: "/b/../a/"}, {Other: func(string) string { return "ada" }},
		},
		false: {{}, {Client: "192.0.2.1", Target: "/b"}, {Client: "192.0.3.1", Target: "/a"}},
	} {
		for _, r := range requests {
			var c engine.Call
			if s.ApplyRequest(&c, "d", &r, 1); c.Allowed() == want || c.NeedsStore() {
				t.Errorf("%+v is banned: %v", r, !want)
			}
		}
	}
}

func TestABanIsFoundAmongAnyEntries(t *testing.T) {
	r := rand.New(rand.NewPCG(26, 1))
	entries := func(most int) (words []string) {
		for range 1 + r.IntN(most) {
			words = append(words, oneOf(r, "a", "a1", "b", "c")+"="+oneOf(r, "1", "12", "1-", "x"))
		}
		return slices.Compact(slices.Sorted(slices.Values(words)))
	}
	s, ends := withTable(t, domain("key: user, "+daily(5))), map[string]int64{}
	for range 3000 {
		if ban := strings.Join(entries(4), " "); r.IntN(2) == 0 {
			ends[ban] = s.now + 1 + r.Int64N(50)
			s.ban(ban, ends[ban])
		} else {
			s.lift(ban)
			delete(ends, ban)
		}
		s.now++
		given, left := entries(9), int64(0)
		r.Shuffle(len(given), func(i, j int) { given[i], given[j] = given[j], given[i] })
		for ban, end := range ends {
			if !slices.ContainsFunc(strings.Fields(ban), func(e string) bool { return !slices.Contains(given, e) }) {
				left = max(left, end-s.now)
			}
		}
		if wait := s.check(strings.Join(given, " ")).Wait(); wait != algorithm.Millis(left) {
			t.Fatalf("%s waits %v, and not %d ms", given, wait, left)
		}
	}
}

func TestBanForBansOnlyTheValueThatWasDenied(t *testing.T) {
	s := withTable(t, domain("key: ip, rate_limit: {unit: day, requests_per_unit: 1, ban_for: 1s}"))
	s.ban("ip=192.0.0.0/8", 9000) // so that networks of this length are looked for
	s.deny("ip=10.0.0.0/8")
	s.deny("ip=::ffff:198.51.100.7")
	if s.now += 999; s.bans("ip=10.1.1.1") || !s.bans("ip=10.0.0.0/8") || !s.bans("ip=198.51.100.7") {
		t.Error("a caller who gave a network has got that banned, or is not banned itself")
	}
	if s.now++; s.bans("ip=198.51.100.7") {
		t.Error("the ban has not ended")
	}
}

func TestBanForHasACapOfItsOwnInMemory(t *testing.T) {
	s := withTable(t, domain("key: ip, rate_limit: {unit: day, requests_per_unit: 1, ban_for: 1h}"))
	for i := range override.MaxBanFor {
		s.table.BanFor("d", fmt.Sprint("ip=", i), override.Terms{Until: 5000})
	}
	s.deny("ip=late")
	s.ban("ip=person", 9000)
	if s.bans("ip=late") || !s.bans("ip=person") || !s.bans("ip=0") {
		t.Errorf("at the cap: %v", s.table.Counts())
	}
	s.now = 5000
	if s.deny("ip=late"); !s.bans("ip=late") || s.table.Counts()["d"] != (override.Counts{override.Ban: 1, override.BanFor: 1}) {
		t.Errorf("bans that have ended keep their room: %v", s.table.Counts())
	}
}

func TestBanForIsReadFromTheFile(t *testing.T) {
	for fields, want := range map[string]string{
		"unit: day, requests_per_unit: 1, ban_for: forever": "such as 1h",
		"unit: day, requests_per_unit: 1, ban_for: 0":       "no length of time",
		"unlimited: true, ban_for: 1h":                      "takes no ban_for",
	} {
		if _, _, err := compileText(withLimit(fields)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", fields, err)
		}
	}
}

func TestAnOverrideBelongsToACounter(t *testing.T) {
	for _, tt := range []struct{ rule, set, same, other, listed string }{
		{"key: ip, cidr: 10.0.0.0/8", "ip=::ffff:10.0.0.1", "ip=10.0.0.1", "ip=10.0.0.2", "ip=10.0.0.1"},
		{"key: ip, cidr: 10.0.0.0/8, share_threshold: true", "ip=10.0.0.1", "ip=10.0.0.2", "", "ip=10.0.0.0/8"},
		{"key: file, value: 'a*', share_threshold: true", "file=a1", "file=a2", "", "file=a*"},
		{"key: client", "client=2001:db8::1", "client=2001:db8::2", "client=2001:db9::1", "client=2001:db8::/64"},
		{"key: path, value: /a/", "path=/a", "path=//a/", "", "path=/a/"},
		{"key: token", "token=secret", "token=" + tokenHash("secret"), "token=other", "token=" + tokenHash("secret")},
	} {
		s := withTable(t, banSources+domain(tt.rule+", "+daily(5)))
		s.change(s.Override("d", request(tt.set)[0], "", override.Terms{Count: 9, HasCount: true}))
		if c := s.check(tt.same).Charges[0]; c.Limit.Capacity != 9 || c.Origin.Count != 9 || tt.other != "" && s.check(tt.other).Charges[0].Limit.Capacity != 5 {
			t.Errorf("%s: an override of %s gives %s %+v, or reaches %s", tt.rule, tt.set, tt.same, c, tt.other)
		}
		_, page, err := s.List(t.Context(), s.table, "d", "0")
		if err != nil || len(page) != 1 || !slices.Equal(page[0].Entries, request(tt.listed)[0]) || page[0].Idle != "" || s.lift(tt.listed) != 1 {
			t.Errorf("%s: it is listed as %+v, %v, or cannot be lifted so", tt.rule, page, err)
		}
	}
}

func TestTheLongestBanForWins(t *testing.T) {
	const brief, long = "{name: brief, unit: day, requests_per_unit: 1, ban_for: 1s}", "{name: long, unit: day, requests_per_unit: 1, ban_for: 1h}"
	for _, limits := range []string{brief + ", " + long, long + ", " + brief} {
		for _, isCopy := range []bool{false, true} {
			s := withTable(t, domain("key: ip, rate_limits: ["+limits+"]"))
			var unsaved []*override.Change
			if isCopy {
				s.table.Unsaved = func(c *override.Change) { unsaved = append(unsaved, c) }
			}
			s.deny("ip=1")
			waits := []algorithm.Span{s.check("ip=1").Wait()}
			for _, c := range unsaved {
				s.table.Put(c.Field(), c.Value)
				s.table.Settle(c)
				waits = append(waits, s.check("ip=1").Wait())
			}
			if slices.ContainsFunc(waits, func(wait algorithm.Span) bool { return wait.Millis != 3_600_000 }) {
				t.Errorf("%s, in a copy %v: the caller waits %v", limits, isCopy, waits)
			}
		}
	}
}

func TestCallsThatAreDeniedTogetherSendRedisOneBan(t *testing.T) {
	s, sent := withTable(t, domain("key: ip, rate_limit: {unit: day, requests_per_unit: 1, ban_for: 1h}")), 0
	s.table.Unsaved = func(*override.Change) { sent++ }
	for _, c := range []*engine.Call{s.check("ip=1"), s.check("ip=1"), s.check("ip=1")} {
		c.Charges[0].Verdict.Denied = true
		s.now++
		s.BanDenied(c)
	}
	if sent != 1 {
		t.Errorf("%d were sent", sent)
	}
}

// BenchmarkUnderATable matches as a proxy does, whose rules always have a table.
func BenchmarkUnderATable(b *testing.B) {
	for name, records := range map[string]map[string]string{
		"empty":      nil,
		"overridden": {"override:d:k=1": "count=9"},
		"otherbans":  {"ban:d:k=2": "until=9000000000000"},
	} {
		b.Run(name, func(b *testing.B) {
			set, descriptors := mustCompile(b, domain("key: k, "+daily(1))).With(new(override.Table)), request("k=1")
			for field, value := range records {
				set.table.Put(field, value)
			}
			var c engine.Call
			b.ReportAllocs()
			for b.Loop() {
				c.Reset()
				set.Apply(&c, "d", descriptors, []int64{1})
			}
		})
	}
}

func TestBanForFindsItsOffenderAgainUnderAPath(t *testing.T) {
	for _, rule := range []string{"key: path", "key: path, value: '*/'"} {
		for _, path := range []string{"/", "/a", "/a/", "//a/../b/", "a/", "*/"} {
			s := withTable(t, banSources+domain(rule+", rate_limit: {unit: day, requests_per_unit: 1, ban_for: 1h}"))
			if s.deny("path=" + path); !s.bans("path=" + path) {
				t.Errorf("%s: %s is not banned", rule, path)
			}
		}
	}
}
