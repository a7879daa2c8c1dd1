package gateways

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	bootstrap "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	route "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	ratelimit "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ratelimit/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/router/v3"
	manager "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	upstreams "github.com/envoyproxy/go-control-plane/envoy/extensions/upstreams/http/v3"
	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/proxy"
)

type envoyMessage interface {
	proto.Message
	ValidateAll() error
}

func unpackValid(t *testing.T, packed *anypb.Any, into envoyMessage) {
	t.Helper()
	if err := packed.UnmarshalTo(into); err != nil {
		t.Fatal(err)
	}
	if err := into.ValidateAll(); err != nil {
		t.Error(err)
	}
}

// readEnvoyExample checks envoy.yaml by Envoy's own protos.
func readEnvoyExample(t *testing.T) (*ratelimit.RateLimit, []*route.RateLimit) {
	var tree map[string]any
	if err := yaml.Unmarshal([]byte(example(t, "envoy.yaml")), &tree); err != nil {
		t.Fatal(err)
	}
	asJSON, _ := json.Marshal(tree)
	var config bootstrap.Bootstrap
	if err := protojson.Unmarshal(asJSON, &config); err != nil {
		t.Fatal(err)
	}
	if err := config.ValidateAll(); err != nil {
		t.Error(err)
	}
	var connections manager.HttpConnectionManager
	var filter ratelimit.RateLimit
	unpackValid(t, config.StaticResources.Listeners[0].FilterChains[0].Filters[0].GetTypedConfig(), &connections)
	unpackValid(t, connections.HttpFilters[0].GetTypedConfig(), &filter)
	for _, options := range config.StaticResources.Clusters[0].TypedExtensionProtocolOptions {
		unpackValid(t, options, new(upstreams.HttpProtocolOptions))
	}
	return &filter, connections.GetRouteConfig().VirtualHosts[0].RateLimits
}

// descriptorsFor does what Envoy does with the actions, for a request that has only its pseudo-headers.
func descriptorsFor(t *testing.T, limits []*route.RateLimit, address, method, path string) string {
	headers := map[string]string{":method": method, ":path": path}
	var descriptors []string
	for _, limit := range limits {
		var entries []string
		for _, action := range limit.Actions {
			switch header := action.GetRequestHeaders(); {
			case action.GetRemoteAddress() != nil:
				entries = append(entries, "remote_address="+address)
			case headers[header.GetHeaderName()] != "":
				entries = append(entries, header.DescriptorKey+"="+headers[header.HeaderName])
			default:
				t.Fatalf("not every request has what %v needs", action)
			}
		}
		descriptors = append(descriptors, strings.Join(entries, " "))
	}
	return strings.Join(descriptors, " AND ")
}

func TestEnvoysExampleReachesEveryRuleAndHearsTheOutagePolicy(t *testing.T) {
	t.Parallel()
	filter, limits := readEnvoyExample(t)
	rules := example(t, "envoy-rules.yaml", "unit: minute", "unit: year", "domain: "+filter.Domain, "domain: d")
	p := harness.StartProxy(t, harness.WithGateways(t, rules, proxy.Config{Upstream: testredis.Start(t).Addr}))
	ask := func(method, path string) string { return descriptorsFor(t, limits, "10.0.0.1", method, path) }
	harness.OverGRPC(t, p.GRPCAddr().String()).Expect(
		ask("GET", "/login"), "OK: OK 59/60 YEAR, OK -",
		ask("POST", "/login"), "OK: OK 58/60 YEAR, OK 4/5 YEAR",
		ask("POST", "/login?next=/"), "OK: OK 57/60 YEAR, OK 3/5 YEAR",
		ask("POST", "/%6cogin/"), "OK: OK 56/60 YEAR, OK 2/5 YEAR",
	)

	_, help := harness.RunToEnd(t, nil, "serve", "--help")
	_, help, _ = strings.Cut(help, "--timeout")
	_, help, _ = strings.Cut(help, "Default:")
	ours, err := time.ParseDuration(strings.TrimSuffix(strings.Fields(help)[0], "."))
	if err != nil || filter.Timeout.AsDuration() <= ours || !filter.FailureModeDeny {
		t.Errorf("Envoy would not wait for cellproxy's %v (%v), or would admit what it does not answer: %v", ours, err, filter)
	}
}
