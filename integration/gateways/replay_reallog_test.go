//go:build reallog

package gateways

import (
	"fmt"
	"os"
	"testing"
)

// ACCESS_LOG is the path of apache/apache_access.log from github.com/Rootly-AI-Labs/logs-dataset, at
// commit 5d7448d. The denials were counted by naive models, on a copy whose addresses were replaced.
func TestReplayOfARealAccessLog(t *testing.T) {
	log := os.Getenv("ACCESS_LOG")
	if log == "" {
		t.Skip("set ACCESS_LOG to the path of the log")
	}
	perAddress := func(count int, algorithm string) string {
		return fmt.Sprintf("{key: ip, rate_limit: {unit: minute, requests_per_unit: %d, algorithm: %s}}", count, algorithm)
	}
	for descriptor, denied := range map[string]int{
		perAddress(10, "fixed"): 1544, perAddress(10, "log"): 1755, perAddress(10, "gcra"): 1464,
		perAddress(60, "fixed"): 198, perAddress(60, "log"): 297, perAddress(60, "gcra"): 93,
		"{key: path, value: /xmlrpc.php, descriptors: [" + perAddress(5, "fixed") + "]}": 1246,
	} {
		rules := replayInput(t, "rules.yaml", "domain: site\nsources: {ip: client, path: path}\ndescriptors: ["+descriptor+"]")
		if got := replayJSON(t, nil, "--rules", rules, log); got.Requests != 4775 || got.Denied != denied {
			t.Errorf("%s: got %+v, want %d denied", descriptor, got, denied)
		}
	}
}

// LLM_TRACE is the path of data/AzureLLMInferenceTrace_conv.csv from github.com/Azure/AzurePublicDataset, at
// commit b469a11. The denials were counted by a naive model.
func TestReplayOfARealLLMTrace(t *testing.T) {
	log := os.Getenv("LLM_TRACE")
	if log == "" {
		t.Skip("set LLM_TRACE to the path of the trace")
	}
	for cost, denied := range map[string]int{"{}": 2029, "{before: 1000, after: json usage.total_tokens}": 2073} {
		rules := replayInput(t, "rules.yaml", "domain: llm\nsources: {all: constant all}\ncosts: {tokens: "+cost+"}\n"+
			"descriptors: [{key: all, rate_limit: {unit: minute, requests_per_unit: 450000, cost: tokens}}]")
		got := replayJSON(t, nil, "--rules", rules, "--column", "tokens=ContextTokens+GeneratedTokens", log)
		if got.Requests != 19366 || got.Denied != denied {
			t.Errorf("%s: got %+v, want %d denied", cost, got, denied)
		}
	}
}
