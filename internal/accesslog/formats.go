package accesslog

import (
	"regexp"
	"strings"
	"time"
)

// A field is something that a log may say of a request.
type field int

const (
	start field = iota // when the request came
	end                // when its response ended
	took               // the time between those, in the format's unit
	client
	method
	host
	path
	query
	status
	size
	fields // how many there are
)

// columns has the names that each field's column may have, in order of preference.
type columns [fields][]string

// A format is one server's way of writing a request.
type format struct {
	name string
	// A format has either a layout, which its lines match, or signs: columns, any one
	// of which tells it from other JSON, CSV or W3C.
	layout *regexp.Regexp
	signs  []string

	// custom says that the log's owner names the columns, and not the server.
	custom  bool
	columns columns
	unit    time.Duration // of took
	// check, if set, refuses the lines that are not requests.
	check func(*Entry) error
}

// usualColumns serve for every format, after its own.
var usualColumns = columns{
	start:  {"time", "timestamp", "@timestamp", "ts", "datetime", "time_ms", "timestamp_ms", "start_time", "created_at", "date"},
	client: {"client", "client_ip", "remote_addr", "remote_ip", "ip", "request.client_ip", "request.remote_ip", "request.remote_addr"},
	method: {"method", "request_method", "request.method"},
	host:   {"host", "http_host", "request.host"},
	path:   append([]string{"path"}, wholeTargets...),
	query:  {"query_string", "args"},
	status: {"status", "status_code"},
	size:   {"body_bytes_sent", "bytes_sent", "bytes", "size"},
}

var wholeTargets = []string{"request_uri", "uri", "url", "request.uri"}

// requestLine is nginx's name for the column that holds GET / HTTP/1.1.
const requestLine = "request"

// HeaderColumns returns the names that servers give to the column of a request's header.
func HeaderColumns(header string) []string {
	snake := strings.ReplaceAll(header, "-", "_")
	return []string{
		"http_" + strings.ToLower(snake), header, snake,
		"request.headers." + header,                           // Caddy
		"request_" + header,                                   // Traefik
		"cs(" + header + ")",                                  // W3C
		"RequestHeaders." + header,                            // Cloudflare
		"ClientRequest" + strings.ReplaceAll(header, "-", ""), // Cloudflare's User-Agent and Referer
	}
}

// ResponseHeaderColumns is HeaderColumns for a response.
func ResponseHeaderColumns(header string) []string {
	snake := strings.ReplaceAll(header, "-", "_")
	return []string{
		header, snake, "sent_http_" + snake, "upstream_http_" + snake,
		"resp_headers." + header, "downstream_" + header, "sc(" + header + ")", "ResponseHeaders." + header,
	}
}

// These formats have only the usual columns, or are read by common.go.
var (
	commonFormat   = &format{name: "a common or combined log", columns: columns{start: {"time_local"}, client: {"remote_addr"}}}
	jsonFormat     = &format{name: "JSON Lines", custom: true, check: checkCaddy}
	csvFormat      = &format{name: "CSV", custom: true}
	plainW3CFormat = &format{name: "a W3C log"}
	patternFormat  = &format{name: "lines of --pattern", custom: true}
)

// formats are tried in order.
var formats = []*format{
	{
		name: "Istio's text", columns: envoyColumns, unit: time.Millisecond, check: checkEnvoy,
		layout: layout(`\[$start_time\] "$method $path $protocol" $response_code $response_flags \D.*?"$upstream_transport_failure_reason" ` + envoyEnd +
			` $upstream_cluster $upstream_local_address $downstream_local_address $downstream_remote_address $requested_server_name $route_name`),
	},
	{
		name: "Envoy's text", columns: envoyColumns, unit: time.Millisecond, check: checkEnvoy,
		layout: layout(`\[$start_time\] "$method $path $protocol" $response_code $response_flags ` + envoyEnd),
	},
	{
		name: "HAProxy's HTTP log", unit: time.Millisecond, columns: columns{took: {"active_time"}},
		// HAProxy cuts a long line short, so the last quote may be missing.
		layout: layout(`$client:\d+ \[$time\] $frontend $backend (?:-?\d+/){4}\+?$active_time $status \+?$bytes \S+ \S+ $termination_state \S+ \S+ ` +
			`(?:\{(?P<captured>[^}]*)\} )?(?:\{[^}]*\} )?"(?P<request>[^"]*)"?`),
	},
	{
		name: "AWS ALB's log", columns: columns{start: {"request_creation_time"}, end: {"time"}, status: {"elb_status_code"}, size: {"sent_bytes"}},
		layout: layout(`$type $time $elb $client:\d+ $target \S+ \S+ \S+ $elb_status_code $target_status_code $received_bytes $sent_bytes "$request" "$user_agent" ` +
			`\S+ \S+ $target_group_arn "$trace_id" "$domain_name" "$chosen_cert_arn" \S+ $request_creation_time`),
	},
	{
		name: "Envoy's JSON", signs: []string{"downstream_remote_address", "response_flags"},
		columns: envoyColumns, unit: time.Millisecond, check: checkEnvoy,
	},
	{
		name: "Traefik's JSON", signs: []string{"StartUTC", "StartLocal", "ClientHost", "ClientAddr", "RequestPath"}, unit: time.Nanosecond,
		columns: columns{
			start: {"StartUTC", "StartLocal"}, end: {"time"}, took: {"Duration"}, client: {"ClientHost", "ClientAddr"}, method: {"RequestMethod"},
			host: {"RequestHost"}, path: {"RequestPath"}, status: {"DownstreamStatus"}, size: {"DownstreamContentSize"},
		},
	},
	{
		name: "Caddy's JSON", signs: []string{"request.proto"}, unit: time.Second, check: checkCaddy,
		columns: columns{end: {"ts"}, took: {"duration"}},
	},
	{
		name: "Cloudflare's log", signs: []string{"EdgeStartTimestamp", "EdgeEndTimestamp"},
		columns: columns{
			start: {"EdgeStartTimestamp"}, end: {"EdgeEndTimestamp"}, client: {"ClientIP"}, method: {"ClientRequestMethod"}, host: {"ClientRequestHost"},
			path: {"ClientRequestURI", "ClientRequestPath"}, status: {"EdgeResponseStatus"}, size: {"EdgeResponseBodyBytes", "EdgeResponseBytes"},
		},
	},
	{name: "CloudFront's log", signs: []string{cloudFrontSign}, columns: w3cColumns, unit: time.Second},
	{name: "a W3C log", signs: []string{"c-ip", "cs-uri-stem", "cs-method"}, columns: w3cColumns, unit: time.Millisecond},
	{
		name: "nginx's variables", custom: true, signs: []string{"msec", "time_iso8601", "time_local"}, unit: time.Second,
		columns: columns{end: {"msec", "time", "timestamp", "@timestamp", "time_iso8601", "time_local"}, took: {"request_time"}},
	},
}

const envoyEnd = `$bytes_received $bytes_sent $duration $upstream_service_time "$x_forwarded_for" "$user_agent" "$request_id" "$authority" "$upstream_host"`

// Envoy's own text has no address but those in X-Forwarded-For, to which an edge proxy adds its peer.
var envoyColumns = columns{
	start: {"start_time"}, took: {"duration"}, client: {"downstream_remote_address", "x_forwarded_for", "x-forwarded-for"},
	host: {"authority", ":authority"}, path: {"x-envoy-origin-path"}, status: {"response_code"},
}

const cloudFrontSign = "x-edge-location"

// CloudFront's cs(Host) is its own name for the site, and x-host-header the one that was asked for.
var w3cColumns = columns{
	end: {"time"}, took: {"time-taken"}, client: {"c-ip"}, method: {"cs-method"}, host: {"x-host-header", "cs-host", "cs(Host)"},
	path: {"cs-uri-stem", "cs-uri"}, query: {"cs-uri-query"}, status: {"sc-status"}, size: {"sc-bytes"},
}

// checkEnvoy refuses a TCP connection. It tells apart what a sidecar takes in and what it sends out.
func checkEnvoy(e *Entry) error {
	if position(e.names, "method") >= 0 && e.Method().Value == "" {
		return ErrNotRequest
	}
	if direction, _, found := strings.Cut(e.Find("upstream_cluster").Value, "|"); found {
		e.Program = strings.TrimSpace(e.Program + " " + direction)
	}
	return nil
}

// checkCaddy refuses the messages that describe a request: one for the admin API, or one that has an access line too.
func checkCaddy(e *Entry) error {
	logger := e.Find("logger").Value
	if strings.HasPrefix(logger, "http.log.error") || strings.HasPrefix(logger, "http.handlers.") || logger == "admin.api" {
		return ErrNotRequest
	}
	return nil
}

var (
	quotedName = regexp.MustCompile(`"\$(\w+)"`)
	bareName   = regexp.MustCompile(`\$(\w+)`)
)

// layout compiles a regular expression in which $name is a column of one word, and "$name" a
// column in quotes. It matches a whole line, but for any fields that were added at the end.
func layout(expression string) *regexp.Regexp {
	expression = quotedName.ReplaceAllString(expression, `"(?P<$1>.*?)"`)
	expression = bareName.ReplaceAllString(expression, `(?P<$1>\S+)`)
	return regexp.MustCompile(`^` + expression + `(?: |$)`)
}

// match gives the entry a column for each named group, if the line matches.
func (e *Entry) match(pattern *regexp.Regexp, line string) bool {
	groups := pattern.FindStringSubmatchIndex(line)
	if groups == nil {
		return false
	}
	for i, name := range pattern.SubexpNames() {
		if from, to := groups[2*i], groups[2*i+1]; name != "" && from >= 0 {
			e.add(name, line[from:to])
		}
	}
	return true
}

// formatBySigns returns the format that some columns are from, or else the plain one.
func formatBySigns(names []string, plain *format) *format {
	for _, f := range formats {
		for _, sign := range f.signs {
			if position(names, sign) >= 0 {
				return f
			}
		}
	}
	return plain
}
