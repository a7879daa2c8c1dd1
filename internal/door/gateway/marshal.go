package gateway

import (
	"encoding/json"
	"strconv"

	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/protobuf/encoding/protojson"
)

// marshal is protojson.Marshal for a response that this package has made. protojson
// works by reflection, and would take a tenth of a call's time. Like it, this
// leaves out a field that is 0 or empty.
func marshal(response *rls.RateLimitResponse) ([]byte, error) {
	if response.DynamicMetadata != nil {
		return protojson.Marshal(response)
	}
	dst := make([]byte, 0, 256)
	dst = append(dst, `{"overallCode":"`+response.OverallCode.String()+`","statuses":[`...)
	for i, status := range response.Statuses {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = appendStatus(dst, status)
	}
	dst = append(dst, ']')
	for i, h := range response.ResponseHeadersToAdd {
		if i == 0 {
			dst = append(dst, `,"responseHeadersToAdd":[`...)
		}
		dst = appendString(append(dst, `{"key":`...), h.Key)
		dst = appendString(append(dst, `,"value":`...), h.Value)
		dst = append(dst, `},`...)
	}
	if len(response.ResponseHeadersToAdd) > 0 {
		dst[len(dst)-1] = ']' // over the last comma
	}
	return append(dst, '}'), nil
}

func appendStatus(dst []byte, status *descriptorStatus) []byte {
	dst = append(dst, `{"code":"`+status.Code.String()+`"`...)
	if status.CurrentLimit != nil {
		dst = appendLimit(append(dst, `,"currentLimit":`...), status.CurrentLimit)
	}
	dst = appendNumber(dst, `,"limitRemaining":`, status.LimitRemaining)
	if reset := status.DurationUntilReset; reset != nil {
		dst = strconv.AppendInt(append(dst, `,"durationUntilReset":"`...), reset.Seconds, 10)
		dst = append(dst, `s"`...)
	}
	return append(dst, '}')
}

func appendLimit(dst []byte, limit *rls.RateLimitResponse_RateLimit) []byte {
	start := len(dst)
	if limit.Name != "" {
		dst = appendString(append(dst, `,"name":`...), limit.Name)
	}
	dst = appendNumber(dst, `,"requestsPerUnit":`, limit.RequestsPerUnit)
	if limit.Unit != rls.RateLimitResponse_RateLimit_UNKNOWN {
		dst = append(dst, `,"unit":"`+limit.Unit.String()+`"`...)
	}
	dst = appendNumber(dst, `,"unitMultiplier":`, limit.UnitMultiplier.GetValue())
	if len(dst) == start {
		return append(dst, "{}"...)
	}
	dst[start] = '{' // over the first comma
	return append(dst, '}')
}

func appendNumber(dst []byte, before string, n uint32) []byte {
	if n == 0 {
		return dst
	}
	return strconv.AppendUint(append(dst, before...), uint64(n), 10)
}

func appendString(dst []byte, text string) []byte {
	quoted, _ := json.Marshal(text) // any string can be written
	return append(dst, quoted...)
}
