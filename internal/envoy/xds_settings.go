package envoy

import (
	"crypto/tls"
	"log/slog"
	"strings"

	core "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/cellproxy/cellproxy/internal/certs"
	"github.com/cellproxy/cellproxy/internal/rules"
)

// controlPlane returns nil if the rules are in files.
func (v *variables) controlPlane(log *slog.Logger) *ControlPlane {
	kind := v.text("CONFIG_TYPE", "FILE")
	if strings.EqualFold(kind, "FILE") {
		return nil
	}
	if !strings.EqualFold(kind, "GRPC_XDS_SOTW") {
		v.fail("CONFIG_TYPE is %q: use FILE or GRPC_XDS_SOTW", kind)
	}
	node := &core.Node{Id: v.text("CONFIG_GRPC_XDS_NODE_ID", "default"), Metadata: &structpb.Struct{Fields: map[string]*structpb.Value{}}}
	for name, value := range v.pairs("CONFIG_GRPC_XDS_NODE_METADATA", "=") {
		node.Metadata.Fields[name] = structpb.NewStringValue(value)
	}
	return &ControlPlane{
		addr: v.text("CONFIG_GRPC_XDS_SERVER_URL", "localhost:18000"), node: node, secure: v.xdsTLS(log), log: log,
		headers: metadata.New(v.pairs("CONFIG_GRPC_XDS_CLIENT_ADDITIONAL_HEADERS", ":")), accepted: rules.Input{Awaited: true},
	}
}

// pairs reads names and values, with commas between the pairs. Its error does not repeat them, as they may be secret.
func (v *variables) pairs(name, separator string) map[string]string {
	all := map[string]string{}
	for pair := range strings.SplitSeq(v.text(name, ""), ",") {
		if key, value, ok := strings.Cut(pair, separator); ok {
			all[strings.TrimSpace(key)] = strings.TrimSpace(value)
		} else if strings.TrimSpace(pair) != "" {
			v.fail("%s has a name with no value: write name%svalue, with commas between", name, separator)
		}
	}
	return all
}

func (v *variables) xdsTLS(log *slog.Logger) func() (*tls.Config, error) {
	if !v.flag("CONFIG_GRPC_XDS_SERVER_USE_TLS", false) {
		return nil
	}
	files := certs.Files{
		Cert: v.text("CONFIG_GRPC_XDS_CLIENT_TLS_CERT", ""), Key: v.text("CONFIG_GRPC_XDS_CLIENT_TLS_KEY", ""),
		CA: v.text("CONFIG_GRPC_XDS_SERVER_TLS_CACERT", ""),
	}
	name := v.text("CONFIG_GRPC_XDS_SERVER_TLS_SAN", "")
	secure := func() (*tls.Config, error) {
		config, err := certs.Client(files, log)
		if config == nil {
			config = &tls.Config{MinVersion: tls.VersionTLS12}
		}
		config.ServerName = name
		return config, err
	}
	if _, err := secure(); err != nil {
		v.fail("TLS for xDS: %w", err)
	}
	return secure
}
