package gateway

import (
	"bytes"
	"fmt"
	"regexp"

	common "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/cellproxy/cellproxy/internal/rules"
)

// This file decodes a RateLimitRequest where protobuf's own decoders would not do:
//
//   - They refuse text that is not UTF-8. Gateways copy a visitor's headers into
//     descriptors as they are, and let the visitor through on an error.
//   - They would take fifty times its size in memory for a MiB of empty descriptors.

// maxEntries is the most in a descriptor. Rules nest no deeper.
const maxEntries = 32

var (
	errCrowded  = BadRequest(fmt.Sprintf("the request has too many parts: send at most %d descriptors, of %d entries each", rules.MaxDescriptors, maxEntries))
	errTooLarge = BadRequest(fmt.Sprintf("the request is over %d MiB: send less", maxMessageBytes>>20))
)

// The numbers of the fields that hold text, or lead to it.
const (
	domainField, descriptorsField = 1, 2 // of a request
	entriesField                  = 1    // of a descriptor
	keyField, valueField          = 1, 2 // of an entry
)

func decodeProto(message []byte) (*rls.RateLimitRequest, error) {
	if len(message) > maxMessageBytes {
		return nil, errTooLarge
	}
	request := new(rls.RateLimitRequest)
	return request, eachField(message, func(f field) error {
		switch {
		case f.holds(domainField):
			request.Domain = string(f.content)
			return nil
		case f.holds(descriptorsField):
			if len(request.Descriptors) == rules.MaxDescriptors {
				return errCrowded
			}
			d, err := decodeDescriptor(f.content)
			request.Descriptors = append(request.Descriptors, d)
			return err
		}
		return f.mergeInto(request)
	})
}

func decodeDescriptor(message []byte) (*common.RateLimitDescriptor, error) {
	d := new(common.RateLimitDescriptor)
	return d, eachField(message, func(f field) error {
		if !f.holds(entriesField) {
			return f.mergeInto(d)
		}
		if len(d.Entries) == maxEntries {
			return errCrowded
		}
		entry, err := decodeEntry(f.content)
		d.Entries = append(d.Entries, entry)
		return err
	})
}

func decodeEntry(message []byte) (*common.RateLimitDescriptor_Entry, error) {
	entry := new(common.RateLimitDescriptor_Entry)
	return entry, eachField(message, func(f field) error {
		if f.holds(keyField) {
			entry.Key = string(f.content)
		} else if f.holds(valueField) {
			entry.Value = string(f.content)
		}
		return nil
	})
}

// A field is one of a protobuf message.
type field struct {
	number protowire.Number
	kind   protowire.Type
	// whole starts with the field's tag. content is the text or the message in it, if any.
	whole, content []byte
}

// holds reports whether f is the text or the message with this number.
func (f field) holds(number protowire.Number) bool {
	return f.number == number && f.kind == protowire.BytesType
}

// mergeInto leaves the field to protobuf.
func (f field) mergeInto(m proto.Message) error {
	if err := (proto.UnmarshalOptions{Merge: true, DiscardUnknown: true}).Unmarshal(f.whole, m); err != nil {
		return malformed(err)
	}
	return nil
}

func eachField(message []byte, read func(field) error) error {
	for len(message) > 0 {
		number, kind, size := protowire.ConsumeField(message)
		if size < 0 {
			return malformed(protowire.ParseError(size))
		}
		f := field{number: number, kind: kind, whole: message[:size]}
		if kind == protowire.BytesType {
			_, _, tagSize := protowire.ConsumeTag(f.whole)
			f.content, _ = protowire.ConsumeBytes(f.whole[tagSize:])
		}
		if err := read(f); err != nil {
			return err
		}
		message = message[size:]
	}
	return nil
}

func malformed(cause error) error {
	return BadRequest("the message is not a RateLimitRequest: " + cause.Error())
}

func decodeJSON(body []byte) (*rls.RateLimitRequest, error) {
	if isCrowdedJSON(body) {
		return nil, errCrowded
	}
	request := new(rls.RateLimitRequest)
	err := protojson.Unmarshal(body, request)
	if err != nil {
		err = protojson.Unmarshal(toUnicode(body), request)
	}
	if err != nil {
		return nil, BadRequest(fmt.Sprintf("the body is not a RateLimitRequest in JSON: %.200s", err))
	}
	return request, nil
}

// isCrowdedJSON counts the objects.
func isCrowdedJSON(body []byte) bool {
	const maxObjects = 1 + rules.MaxDescriptors*(1+maxEntries+1) // each descriptor has entries and a limit
	objects, quoted := 0, false
	for i := 0; i < len(body) && objects <= maxObjects; i++ {
		switch b := body[i]; {
		case b == '\\':
			i++
		case b == '"':
			quoted = !quoted
		case b == '{' && !quoted:
			objects++
		}
	}
	return objects > maxObjects
}

// surrogates matches an escaped backslash, a pair of UTF-16 surrogates, or else a lone one.
var surrogates = regexp.MustCompile(`\\\\|\\u(?i:d[89ab]..)\\u(?i:d[c-f]..)|\\u(?i:d[89a-f]..)`)

// toUnicode puts U+FFFD for bytes that are not UTF-8, and for the lone surrogates
// that JavaScript and Python write for such text.
func toUnicode(body []byte) []byte {
	replacement := []byte("\uFFFD")
	return surrogates.ReplaceAllFunc(bytes.ToValidUTF8(body, replacement), func(escape []byte) []byte {
		if len(escape) == len(`\uD800`) {
			return replacement
		}
		return escape
	})
}
