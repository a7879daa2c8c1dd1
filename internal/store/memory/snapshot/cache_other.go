//go:build !linux

package snapshot

import "os"

// dropCache does nothing, as only Linux takes that advice.
func dropCache(*os.File) {}
