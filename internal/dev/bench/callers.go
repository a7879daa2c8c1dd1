package main

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"

	common "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
	"google.golang.org/protobuf/proto"
)

// These clients write their protocols by hand. Those of net/http and gRPC would
// take as much of the machine as the servers do.

type httpClient struct {
	conn net.Conn
	in   *bufio.Reader
	out  []byte
}

func newHTTPClient(conn net.Conn) *httpClient {
	return &httpClient{conn: conn, in: bufio.NewReader(conn)}
}

// do sends a request that is given in pieces, and reads a response that has a Content-Length or no body.
func (c *httpClient) do(pieces ...string) (status int, err error) {
	c.out = c.out[:0]
	for _, piece := range pieces {
		c.out = append(c.out, piece...)
	}
	if _, err := c.conn.Write(c.out); err != nil {
		return 0, err
	}
	line, err := c.in.ReadSlice('\n')
	if len(line) < len("HTTP/1.1 200") {
		return 0, errors.Join(fmt.Errorf("a response began %q", line), err)
	}
	status, err = strconv.Atoi(string(line[len("HTTP/1.1 "):len("HTTP/1.1 200")]))
	length := 0
	for err == nil && len(line) > len("\r\n") {
		line, err = c.in.ReadSlice('\n')
		if digits, ok := bytes.CutPrefix(line, []byte("Content-Length: ")); ok {
			length, err = strconv.Atoi(string(bytes.TrimSpace(digits)))
		}
	}
	if err == nil {
		_, err = c.in.Discard(length)
	}
	return status, err
}

// expectOK is do for a request that must be allowed.
func (c *httpClient) expectOK(pieces ...string) error {
	status, err := c.do(pieces...)
	if err == nil && status != http.StatusOK {
		return fmt.Errorf("%q got %d", c.out, status)
	}
	return err
}

func newJSONCaller(conn net.Conn) caller {
	client := newHTTPClient(conn)
	return func(i int) error {
		body := `{"domain":"api","descriptors":[{"entries":[{"key":"user","value":"` + keyName(i%gatewayKeys) + `"}]}]}`
		return client.expectOK("POST /json HTTP/1.1\r\nHost: h\r\nContent-Length: ", strconv.Itoa(len(body)), "\r\n\r\n", body)
	}
}

func newGRPCCaller(conn net.Conn) caller {
	out := bufio.NewWriter(conn)
	framer := http2.NewFramer(out, bufio.NewReader(conn))
	// Errors of writing stay in out, until Flush.
	_, _ = out.WriteString(http2.ClientPreface)
	_ = framer.WriteSettings()
	_ = framer.WriteWindowUpdate(0, 1<<30)

	var block bytes.Buffer
	encoder := hpack.NewEncoder(&block)
	entry := &common.RateLimitDescriptor_Entry{Key: "user"}
	request := &rls.RateLimitRequest{Domain: "api", Descriptors: []*common.RateLimitDescriptor{{Entries: []*common.RateLimitDescriptor_Entry{entry}}}}
	message, stream := make([]byte, 5), uint32(1)
	return func(i int) (err error) {
		block.Reset()
		for _, field := range [][2]string{
			{":method", "POST"}, {":scheme", "http"}, {":authority", "h"}, {":path", rls.RateLimitService_ShouldRateLimit_FullMethodName},
			{"te", "trailers"}, {"content-type", "application/grpc"},
		} {
			_ = encoder.WriteField(hpack.HeaderField{Name: field[0], Value: field[1]})
		}
		entry.Value = keyName(i % gatewayKeys)
		if message, err = (proto.MarshalOptions{}).MarshalAppend(message[:5], request); err != nil {
			return err
		}
		binary.BigEndian.PutUint32(message[1:], uint32(len(message)-5))
		_ = framer.WriteHeaders(http2.HeadersFrameParam{StreamID: stream, BlockFragment: block.Bytes(), EndHeaders: true})
		_ = framer.WriteData(stream, true, message)
		stream += 2
		return awaitOK(framer, out)
	}
}

// awaitOK reads up to the end of a stream.
func awaitOK(framer *http2.Framer, out *bufio.Writer) error {
	allowed := false
	for {
		if err := out.Flush(); err != nil {
			return err
		}
		frame, err := framer.ReadFrame()
		if err != nil {
			return err
		}
		switch f := frame.(type) {
		case *http2.SettingsFrame:
			if !f.IsAck() {
				_ = framer.WriteSettingsAck()
			}
		case *http2.PingFrame:
			_ = framer.WritePing(true, f.Data)
		case *http2.DataFrame:
			// After gRPC's five bytes comes the first field, overall_code.
			allowed = len(f.Data()) > 7 && f.Data()[5] == 1<<3 && f.Data()[6] == byte(rls.RateLimitResponse_OK)
		case *http2.HeadersFrame:
			if f.StreamEnded() && allowed {
				return nil
			} else if f.StreamEnded() {
				return fmt.Errorf("gRPC stream %d was not allowed", f.StreamID)
			}
		}
	}
}
