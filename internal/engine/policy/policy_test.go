package policy_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/cellproxy/cellproxy/internal/algorithm"
	"github.com/cellproxy/cellproxy/internal/algorithm/cell"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/engine/policy"
	"github.com/cellproxy/cellproxy/internal/store/memory/keyspace"
)

func TestOnlyTheLimitsThatFailedAreWaived(t *testing.T) {
	// A key's name says how the store treats it. One that is "dying" fails only when it is charged.
	failures := map[string]error{"down": engine.ErrOutage, "dying": engine.ErrOutage, "busy": engine.ErrOverloaded, "bad": cell.ErrWrongType}
	for _, tt := range []struct {
		mode      policy.Mode
		failsOpen bool
		keys      string
		want      string // the outcome, and the keys that were charged
	}{
		{policy.Allow, false, "live down", "allowed live"},
		{policy.Allow, false, "live down spent", "denied"},
		{policy.Allow, false, "live down dying", "allowed live"},
		{policy.Allow, false, "live down busy", "error"},
		{policy.Allow, false, "bad spent", "error"},
		{policy.Local, false, "live down", "allowed live"},
		{policy.Deny, false, "live down", "denied"},
		{policy.Deny, false, "live dying", "denied live"},
		{policy.Error, false, "live down", "error"},
		{policy.Error, false, "down spent", "denied"},
		{policy.Error, true, "live down", "error live"},
		{policy.Allow, true, "live bad", "error live"},
		{policy.Allow, true, "busy spent", "denied"},
		{policy.Deny, true, "bad down", "denied"},
		{policy.Deny, true, "live bad down", "denied"},
		{policy.Allow, true, "bad down", "error"},
	} {
		var charged []string
		decide := func(parts []*engine.Call) {
			for _, part := range parts {
				key := part.Key()
				part.Charges[0].Verdict = algorithm.Verdict{Denied: key == "spent"}
				if key != "dying" || !part.Peek {
					part.Err = failures[key]
				}
				if part.Err == nil && !part.Peek {
					charged = append(charged, key)
				}
			}
		}
		cluster := engine.StoreFunc(func(r *engine.Request) {
			if len(r.Calls[0].Charges) > 1 {
				engine.Split(r.Calls[0], decide)
			} else {
				decide(r.Calls)
			}
		})
		c := &engine.Call{FailsOpen: tt.failsOpen}
		for key := range strings.FieldsSeq(tt.keys) {
			c.Add(key, cell.Limit{Interval: int64(time.Hour), Burst: 10}.General(), 1)
		}
		r := &engine.Request{Calls: []*engine.Call{c}}
		cluster.Decide(r)
		policy.New(tt.mode, 10).Apply(cluster, r, func(engine.Credentials) bool { return true })
		outcome := map[bool]string{true: "allowed", false: "denied"}[c.Allowed()]
		if c.Err != nil {
			outcome = "error"
		}
		if got := strings.Join(append([]string{outcome}, charged...), " "); got != tt.want {
			t.Errorf("%+v: got %s", tt, got)
		}
	}
}

func TestThePolicyAnswersOnlyOutagesOfTrustedCallers(t *testing.T) {
	for name, tt := range map[string]struct {
		err                      error
		exact, trusted, answered bool
	}{
		"an outage":         {engine.ErrOutage, false, true, true},
		"an overload":       {engine.ErrOverloaded, false, true, false},
		"a transaction":     {engine.ErrOutage, true, true, false},
		"an unknown caller": {engine.ErrOutage, false, false, false},
	} {
		c := new(engine.Call)
		c.Add("k", cell.Limit{Interval: 1, Burst: 1}.General(), 1)
		r := &engine.Request{Calls: []*engine.Call{c}, Exact: tt.exact}
		r.Fail(engine.Redis, tt.err)
		policy.New(policy.Allow, 0).Apply(nil, r, func(engine.Credentials) bool { return tt.trusted })
		if (c.Err == nil) != tt.answered || (c.Source == engine.Fallback) != tt.answered {
			t.Errorf("%s: %v from source %d", name, c.Err, c.Source)
		}
	}
}

// A ruleWith is a rule that has a mode of its own.
type ruleWith policy.Mode

func (ruleWith) Labels(string) (domain, rule string)        { return "", "" }
func (r ruleWith) OutageMode() (mode policy.Mode, set bool) { return policy.Mode(r), true }

func TestALocalLimitCountsTheCallsThatAnotherModesQuotaLetsThrough(t *testing.T) {
	hourly := func(burst int64) algorithm.Limit {
		return cell.Limit{Interval: int64(time.Hour), Burst: burst}.General()
	}
	for mode, want := range map[policy.Mode]int{policy.Allow: 3, policy.Local: 3, policy.Deny: 1} {
		p, allowed := policy.New(policy.Local, 10), 0
		for range 10 {
			c := new(engine.Call)
			c.Add("limit", hourly(3), 1)
			c.Add("small quota", hourly(1), 1).Quota = true
			large := c.Add("large quota", hourly(100), 1)
			large.Quota, large.Origin.Rule = true, ruleWith(mode)
			r := &engine.Request{Calls: []*engine.Call{c}}
			r.Fail(engine.Redis, engine.ErrOutage)
			p.Apply(nil, r, func(engine.Credentials) bool { return true })
			if c.Err == nil && c.Allowed() {
				allowed++
			}
		}
		if allowed != want {
			t.Errorf("with the large quota in mode %d, %d calls were allowed, want %d", mode, allowed, want)
		}
	}
}

func TestAKeyThatLocalStateHasNoRoomForDoesNotTurnTheOtherLimitsOff(t *testing.T) {
	limit := cell.Limit{Interval: int64(time.Hour), Burst: 3}.General()
	for _, allLocal := range []bool{true, false} {
		p, got := policy.New(policy.Local, 2), ""
		for _, user := range []string{"ada", "bob", "eve", "joe"} {
			c := &engine.Call{FailsOpen: true}
			c.Add("address", limit, 1)
			c.Add(user, limit, 1)
			if !allLocal {
				c.Add("waived", limit, 1).Origin.Rule = ruleWith(policy.Allow)
			}
			r := &engine.Request{Calls: []*engine.Call{c}}
			r.Fail(engine.Redis, engine.ErrOutage)
			p.Apply(nil, r, func(engine.Credentials) bool { return true })
			switch {
			case errors.Is(c.Err, keyspace.ErrFull):
				got += "full "
			case c.Err == nil:
				got += fmt.Sprint(c.Allowed(), " ")
			}
		}
		if want := "true full full false "; got != want {
			t.Errorf("with only local limits %v: got %q, want %q", allLocal, got, want)
		}
	}
}
