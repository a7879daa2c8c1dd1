//go:build !linux

package snapshot

import "context"

// An oldFile is left for the rename to free, as only Linux can tell that no backup is reading it.
type oldFile struct{}

func openOldFile(string) oldFile { return oldFile{} }

func (oldFile) shrink(context.Context) {}

func (oldFile) close() {}
