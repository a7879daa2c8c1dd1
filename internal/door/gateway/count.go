package gateway

import (
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/cellproxy/cellproxy/internal/rules"
)

// This file counts the parts of a message before it is decoded. A MiB of empty
// descriptors would otherwise take fifty times that to refuse.

// maxEntries is the most in a descriptor. Rules nest no deeper.
const maxEntries = 32

var errCrowded = BadRequest(fmt.Sprintf("the request has too many parts: send at most %d descriptors, of %d entries each", rules.MaxDescriptors, maxEntries))

// maxParts leaves room for each descriptor's entries and its limit.
const maxParts = 1 + rules.MaxDescriptors*(1+maxEntries+1)

// isCrowdedJSON counts the objects.
func isCrowdedJSON(body []byte) bool {
	objects, quoted := 0, false
	for i := 0; i < len(body) && objects <= maxParts; i++ {
		switch b := body[i]; {
		case b == '\\':
			i++
		case b == '"':
			quoted = !quoted
		case b == '{' && !quoted:
			objects++
		}
	}
	return objects > maxParts
}

// isCrowdedProto counts the descriptors, and the fields in them.
func isCrowdedProto(message []byte) bool {
	const descriptorsField = 2
	parts := 0
	for len(message) > 0 && parts <= 2*maxParts {
		number, kind, size := protowire.ConsumeField(message)
		if size < 0 {
			return false // decoding says what is wrong
		}
		if number == descriptorsField && kind == protowire.BytesType {
			_, _, tagSize := protowire.ConsumeTag(message)
			descriptor, _ := protowire.ConsumeBytes(message[tagSize:])
			parts += 1 + countFields(descriptor)
		}
		message = message[size:]
	}
	// Twice, because hits_addend and is_negative_hits are fields too.
	return parts > 2*maxParts
}

func countFields(message []byte) (fields int) {
	for ; len(message) > 0; fields++ {
		_, _, size := protowire.ConsumeField(message)
		if size < 0 {
			break
		}
		message = message[size:]
	}
	return fields
}
