package envoy

import (
	"cmp"
	"fmt"

	config "github.com/envoyproxy/go-control-plane/ratelimit/config/ratelimit/v3"
	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/cellproxy/cellproxy/internal/rules"
)

// These are a rule file's parts. An update is written as rule files, so that one loader checks both.
type (
	ruleFile struct {
		Domain      string
		Descriptors []descriptor
	}
	descriptor struct {
		Key         string
		Value       string         `yaml:",omitempty"`
		Limit       *limit         `yaml:"rate_limit,omitempty"`
		Shadow      bool           `yaml:"shadow_mode,omitempty"`
		Detailed    bool           `yaml:"detailed_metric,omitempty"`
		Quota       bool           `yaml:"quota_mode,omitempty"`
		Metadata    map[string]any `yaml:",omitempty"`
		Descriptors []descriptor   `yaml:",omitempty"`
	}
	limit struct {
		Unit      string  `yaml:",omitempty"`
		Count     *uint32 `yaml:"requests_per_unit,omitempty"`
		Unlimited bool    `yaml:",omitempty"`
		Name      string  `yaml:",omitempty"`
		Replaces  []named `yaml:",omitempty"`
	}
	named struct{ Name string }
)

// inputOf makes a rule file of each resource, under the resource's name.
func inputOf(resources []*anypb.Any) rules.Input {
	input := rules.Input{Generated: true}
	for i, resource := range resources {
		var sent config.RateLimitConfig
		var data []byte
		err := resource.UnmarshalTo(&sent)
		if err == nil {
			data, err = yaml.Marshal(ruleFile{sent.Domain, descriptorsOf(sent.Descriptors)})
		}
		name := cmp.Or(sent.Name, sent.Domain, fmt.Sprint("resource ", i))
		if err != nil {
			input.Refuse(name, err.Error(), "send a RateLimitConfig")
		} else {
			input.Files = append(input.Files, rules.File{Path: name, Data: data})
		}
	}
	return input
}

func descriptorsOf(sent []*config.RateLimitDescriptor) (all []descriptor) {
	for _, d := range sent {
		all = append(all, descriptor{
			Key: d.Key, Value: d.Value, Limit: limitOf(d.RateLimit), Shadow: d.ShadowMode, Detailed: d.DetailedMetric, Quota: d.QuotaMode,
			Metadata: d.Metadata.AsMap(), Descriptors: descriptorsOf(d.Descriptors),
		})
	}
	return all
}

func limitOf(sent *config.RateLimitPolicy) *limit {
	if sent == nil {
		return nil
	}
	l := &limit{Unlimited: sent.Unlimited, Name: sent.Name}
	if sent.Unit != config.RateLimitUnit_UNKNOWN {
		l.Unit = sent.Unit.String()
	}
	if !sent.Unlimited {
		l.Count = &sent.RequestsPerUnit
	}
	for _, other := range sent.Replaces {
		l.Replaces = append(l.Replaces, named{other.Name})
	}
	return l
}
