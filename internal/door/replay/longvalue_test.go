package replay

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"testing"
)

func TestALongValueIsCountedAndShownByItsHash(t *testing.T) {
	long := strings.Repeat(":", 400_000)
	report := run(t, Config{
		Rules: load(t, perUser("unit: hour, requests_per_unit: 1")),
		Logs:  table("user", "0,"+long+"a", "1,"+long+"b", "2,"+long+"a"),
	})
	want := fmt.Sprintf("user=~%x", sha256.Sum256([]byte(long+"a")))
	if text := textOf(t, report); report.Denied != 1 || !strings.Contains(text, want) {
		t.Errorf("want one denial, of %s:\n%.2000s", want, text)
	}
}
