package batch

import (
	"github.com/cellproxy/cellproxy/internal/algorithm"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/store/redis/script"
)

var eraseForm = &form{script.New("erase_batch"), appendErase, settleErase}

func appendErase(dst []byte, c *engine.Call) []byte {
	for range c.Charges {
		dst = append(dst, '0'+flag(!c.Peek))
	}
	return dst
}

func settleErase(c *engine.Call, line string) bool {
	if len(line) != len(c.Charges) {
		return false
	}
	for i := range c.Charges {
		c.Charges[i].Verdict = algorithm.Verdict{Released: line[i] == '1'}
	}
	return true
}
