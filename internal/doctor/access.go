package doctor

import (
	"crypto/tls"
	"errors"
	"net"

	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/store/redis/rediserr"
	"github.com/cellproxy/cellproxy/internal/store/redis/upstream"
)

// connect reports whether the exam has a connection that Redis serves.
func (e *exam) connect(addr string) bool {
	conn, err := e.redis.Connect(addr)
	if err == nil && !conn.Accepted {
		err = &upstream.Refusal{Reply: rediserr.NoAuth}
	}
	if err != nil {
		topic, remedy := diagnose(err, e.redis.Secure())
		e.note(failure, topic, remedy, "%s: %s", addr, err)
		return false
	}
	e.conn = conn
	return true
}

// diagnose says at which step a connection failed, and what to do.
func diagnose(err error, secure bool) (topic, remedy string) {
	refusal, refused := errors.AsType[*upstream.Refusal](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	op, isOp := errors.AsType[*net.OpError](err)
	switch {
	case refused && errors.Is(refusal.Reply, engine.ErrOutage):
		return "connection", "The server takes no work for now: check its state, and the plan's limits."
	case refused:
		return "sign-in", "Give the application's user and password, percent-escaped in the URL or by --upstream-password-file. A token may have expired."
	case untrusted:
		return "TLS", "Give the provider's authority with --upstream-ca, or the certificate's name with --upstream-server-name."
	case isOp && op.Op == "dial":
		return "connection", "Check the host, the port, and that a firewall lets this machine in."
	case secure:
		return "TLS", "Check that the port speaks TLS (if not, use redis://), and whether it wants --upstream-cert."
	}
	return "connection", "Check that this is Redis, and that it is running. If it needs TLS, use rediss://."
}

func (e *exam) noteAccess(addr string) {
	e.note(good, "connection", "", "%s", addr)
	switch {
	case e.redis.Unverified():
		e.note(warning, "TLS", "Give --upstream-ca instead, if the provider has an authority.", "the certificate is not checked")
	case e.redis.Secure():
		e.note(good, "TLS", "", "the certificate is trusted")
	default:
		e.note(good, "TLS", "", "not used")
	}
	e.note(good, "sign-in", "", "as %s", e.redis.Identity().Name())
}
