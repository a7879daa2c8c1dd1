package gateway

import (
	"strings"

	common "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/rules"
)

type fields = map[string]*structpb.Value

// metadataOf repeats the request, with the metadata of the rules that had room.
func metadataOf(request *rls.RateLimitRequest, c *engine.Call, matches []rules.Match, statuses []*descriptorStatus) *structpb.Struct {
	var descriptors []*structpb.Value
	passed := fields{}
	seen := map[*rules.Rule]bool{}
	for i, d := range request.Descriptors {
		descriptors = append(descriptors, describe(d))
		if statuses[i].Code != ok || len(matches[i].Charges) == 0 {
			continue
		}
		rule := ruleOf(&c.Charges[matches[i].Charges[0]])
		var own structpb.Struct
		if !seen[rule] && rule.Metadata != nil && own.UnmarshalJSON(rule.Metadata) == nil {
			merge(passed, own.Fields)
		}
		seen[rule] = true
	}
	all := fields{"domain": text(request.Domain), "descriptors": list(descriptors)}
	if request.HitsAddend != 0 {
		all["hitsAddend"] = structpb.NewNumberValue(float64(request.HitsAddend))
	}
	if len(passed) > 0 {
		all["metadata"] = object(passed)
	}
	return &structpb.Struct{Fields: all}
}

func describe(d *common.RateLimitDescriptor) *structpb.Value {
	var entries []*structpb.Value
	for _, entry := range d.GetEntries() {
		entries = append(entries, text(entry.GetKey()+"="+entry.GetValue()))
	}
	described := fields{"entries": list(entries)}
	if limit := d.GetLimit(); limit != nil {
		described["limit"] = structpb.NewStringValue(limit.String())
	}
	if hits := d.GetHitsAddend(); hits != nil {
		described["hitsAddend"] = structpb.NewNumberValue(float64(hits.Value))
	}
	return object(described)
}

// merge joins mappings at any depth. Otherwise the earlier value stays.
func merge(into, from fields) {
	for name, value := range from {
		earlier := into[name].GetStructValue()
		switch {
		case into[name] == nil, earlier != nil && len(earlier.Fields) == 0 && value.GetStructValue() != nil:
			into[name] = value
		case earlier != nil:
			merge(earlier.Fields, value.GetStructValue().GetFields())
		}
	}
}

// text makes s UTF-8, without which the response could not be sent.
func text(s string) *structpb.Value { return structpb.NewStringValue(strings.ToValidUTF8(s, "\uFFFD")) }

func list(values []*structpb.Value) *structpb.Value {
	return structpb.NewListValue(&structpb.ListValue{Values: values})
}

func object(f fields) *structpb.Value { return structpb.NewStructValue(&structpb.Struct{Fields: f}) }
