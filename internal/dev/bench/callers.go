package main

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"net"
	"strconv"

	common "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
	"google.golang.org/protobuf/proto"
)

// These clients write their protocols by hand. Those of net/http and gRPC would
// take as much of the machine as the servers do.

func newJSONCaller(conn net.Conn) caller {
	in := bufio.NewReader(conn)
	var out []byte
	return func(user string) error {
		body := `{"domain":"api","descriptors":[{"entries":[{"key":"user","value":"` + user + `"}]}]}`
		out = append(out[:0], "POST /json HTTP/1.1\r\nHost: h\r\nContent-Length: "+strconv.Itoa(len(body))+"\r\n\r\n"+body...)
		if _, err := conn.Write(out); err != nil {
			return err
		}
		line, err := in.ReadSlice('\n')
		if !bytes.HasPrefix(line, []byte("HTTP/1.1 200")) {
			return fmt.Errorf("/json answered %q: %w", line, err)
		}
		length := 0
		for err == nil && len(line) > len("\r\n") {
			line, err = in.ReadSlice('\n')
			if digits, ok := bytes.CutPrefix(line, []byte("Content-Length: ")); ok {
				length, err = strconv.Atoi(string(bytes.TrimSpace(digits)))
			}
		}
		if err == nil {
			_, err = in.Discard(length)
		}
		return err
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
	return func(user string) (err error) {
		block.Reset()
		for _, field := range [][2]string{
			{":method", "POST"}, {":scheme", "http"}, {":authority", "h"}, {":path", rls.RateLimitService_ShouldRateLimit_FullMethodName},
			{"te", "trailers"}, {"content-type", "application/grpc"},
		} {
			_ = encoder.WriteField(hpack.HeaderField{Name: field[0], Value: field[1]})
		}
		entry.Value = user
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
