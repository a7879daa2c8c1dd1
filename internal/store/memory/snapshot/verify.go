package snapshot

import (
	"bytes"
	"errors"
	"hash/crc32"
	"io"
)

// What can be wrong with a file. Each text follows the file's name.
var (
	errEmpty    = errors.New("is empty")
	errForeign  = errors.New("does not begin as a snapshot does, so it is another kind of file, or damaged")
	errCut      = errors.New("does not end with its checksum, so it is cut short or damaged")
	errChecksum = errors.New("does not match its checksum, so it is damaged")
)

// verify checks a file's first bytes and its checksum, and returns all that comes before the trailer.
func verify(file *io.SectionReader) (body *io.SectionReader, err error) {
	if file.Size() == 0 {
		return nil, errEmpty
	}
	const opening = "*2\r\n$4\r\nECHO\r\n$"
	start := make([]byte, min(file.Size(), int64(len(opening))))
	if _, err := file.ReadAt(start, 0); err != nil {
		return nil, err
	}
	if string(start) != opening[:len(start)] {
		return nil, errForeign
	}

	end := trailer(0)
	bodySize := file.Size() - int64(len(end))
	if bodySize < 0 {
		return nil, errCut
	}
	if _, err := file.ReadAt(end, bodySize); err != nil {
		return nil, err
	}
	const varying = len("00000000\r\n")
	if !bytes.HasPrefix(end, trailer(0)[:len(end)-varying]) {
		return nil, errCut
	}

	checksum := crc32.New(castagnoli)
	if _, err := io.Copy(checksum, io.NewSectionReader(file, 0, bodySize)); err != nil {
		return nil, err
	}
	if !bytes.Equal(end, trailer(checksum.Sum32())) {
		return nil, errChecksum
	}
	return io.NewSectionReader(file, 0, bodySize), nil
}
