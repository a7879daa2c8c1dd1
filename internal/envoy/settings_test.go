package envoy

import (
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// read takes variables with | between, and returns what is logged and any error as one text.
func read(variables string) (*Settings, string) {
	var said strings.Builder
	s, err := Read(strings.Split(variables, "|"), slog.New(slog.NewTextHandler(&said, nil)))
	if err != nil {
		said.WriteString("error: " + err.Error())
	}
	return s, said.String()
}

func TestRedisVariablesBecomeAnUpstream(t *testing.T) {
	for variables, want := range map[string]string{
		"":                       "unix:///var/run/nutcracker/ratelimit.sock",
		"REDIS_URL=redis:6379\r": "redis://redis:6379",
		"REDIS_URL=r:1|REDIS_SOCKET_TYPE=TCP|REDIS_AUTH=p/w@ |REDIS_TLS=True":           "rediss://:p%2Fw%40%20@r:1",
		"REDIS_URL=r:1|REDIS_AUTH=user:p:w":                                             "redis://user:p%3Aw@r:1",
		"REDIS_URL=redis://u:p@r:1/0|REDIS_SOCKET_TYPE=tcp":                             "redis://u:p@r:1",
		"REDIS_TYPE=CLUSTER|REDIS_URL=a:1, b:2":                                         "redis://a:1",
		"REDIS_TYPE=sentinel|REDIS_URL=main,a:1,b:2|REDIS_AUTH=p|REDIS_SENTINEL_AUTH=s": "redis://:s@a:1?addr=b%3A2&master_name=main&password=p&username=",
	} {
		if s, said := read(variables); s.Redis.URL != want || said != "" {
			t.Errorf("%q: got %s, want %s: %s", variables, s.Redis.URL, want, said)
		}
	}
}

func TestAVariableThatIsNotHonouredIsNamed(t *testing.T) {
	root := t.TempDir()
	if err := os.WriteFile(filepath.Join(root, "config.yaml"), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	for variables, want := range map[string]string{
		"RUNTIME_ROOT=" + root:           `error: "config.yaml" is beside the rules' folder`,
		"USE_STATSD=true":                "WARN msg=\"USE_STATSD has no effect: cellproxy has no statsd",
		"REDIS_PERSECOND=true":           "WARN msg=\"REDIS_PERSECOND has no effect",
		"LOCAL_CACHE_SIZE_IN_BYTES=1000": "WARN msg=\"LOCAL_CACHE_SIZE_IN_BYTES has no effect",
		"REDIS_TLS_CACERT=/ca.pem":       "WARN msg=\"REDIS_TLS_CACERT has no effect",
		"CONFIG_TYPE=GRPC_XDS_DELTA":     "error: CONFIG_TYPE is \"GRPC_XDS_DELTA\": use FILE or GRPC_XDS_SOTW",
		"CONFIG_TYPE=GRPC_XDS_SOTW|CONFIG_GRPC_XDS_NODE_METADATA=zone": "error: CONFIG_GRPC_XDS_NODE_METADATA has a name with no value",
		"BACKEND_TYPE=memcache":                      "error: BACKEND_TYPE is \"memcache\", but cellproxy has no Memcached",
		"SHADOW_MODE=yes":                            "error: SHADOW_MODE is \"yes\": write true or false",
		"PORT=80800":                                 "error: PORT is",
		"NEAR_LIMIT_RATIO=80":                        "error: NEAR_LIMIT_RATIO is",
		"REDIS_TYPE=ring":                            "error: REDIS_TYPE is",
		"REDIS_URL=a:1,b:2":                          "error: REDIS_URL lists several servers",
		"REDIS_URL=redis://:hunter2@r:1/3":           "error: REDIS_URL names a database",
		"REDIS_URL=:hunter2@r|REDIS_SOCKET_TYPE=tcp": "error: REDIS_URL has a server that is not host:port",
		"REDIS_TYPE=sentinel|REDIS_URL=a:1":          "error: REDIS_URL has no sentinel",
		"GRPC_SERVER_USE_TLS=true":                   "error: GRPC_SERVER_USE_TLS is true",
		"LIMIT_RESPONSE_HEADERS_ENABLED=1|LIMIT_RESET_HEADER=a: b": "error: LIMIT_RESET_HEADER is",
	} {
		if _, said := read(variables); !strings.Contains(said, want) || strings.Contains(said, "hunter2") {
			t.Errorf("%s: got %s", variables, said)
		}
	}
	// Kubernetes sets the last two for a Service called redis.
	s, said := read("USE_STATSD=false|RUNTIME_WATCH_ROOT=false|RUNTIME_IGNOREDOTFILES=true|HOST=::|GRPC_PORT=|REDIS_PORT=tcp://10.0.0.1:6379|REDIS_SERVICE_HOST=10.0.0.1")
	if said != "" || s.HTTP != "[::]:8080" || s.GRPC != "0.0.0.0:8081" || s.Debug != "0.0.0.0:6070" {
		t.Errorf("got %+v: %s", s, said)
	}
}

func TestLabelsAreCutAsTheServiceCutsThem(t *testing.T) {
	for name, want := range map[string][]string{
		"d.key":                  {"d", "key", ""},
		"d.ip_10.0.0.1.a:b.more": {"d", "ip_10_0_0_1", "a_b"},
	} {
		if got := statLabels(name); !slices.Equal(got, want) {
			t.Errorf("%s: got %q", name, got)
		}
	}
}
