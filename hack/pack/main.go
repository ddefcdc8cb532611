// Command pack turns each folder in a staging folder into a release archive,
// and writes their checksums. It avoids the differences between the
// tar, zip and checksum programs of Linux and macOS.
package main

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"strings"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: pack STAGE DIST")
	}
	if err := pack(os.Args[1], os.Args[2]); err != nil {
		log.Fatal(err)
	}
}

func pack(stage, dist string) error {
	folders, err := os.ReadDir(stage)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(dist, 0o755); err != nil {
		return err
	}
	var sums []byte
	for _, folder := range folders {
		name := folder.Name() + ".tar.gz"
		write := writeTar
		if strings.Contains(folder.Name(), "_windows_") {
			name = folder.Name() + ".zip"
			write = writeZip
		}
		var archive bytes.Buffer
		if err := write(&archive, os.DirFS(filepath.Join(stage, folder.Name()))); err != nil {
			return fmt.Errorf("packing %s: %w", name, err)
		}
		if err := os.WriteFile(filepath.Join(dist, name), archive.Bytes(), 0o644); err != nil {
			return err
		}
		sums = fmt.Appendf(sums, "%x  %s\n", sha256.Sum256(archive.Bytes()), name)
	}
	return os.WriteFile(filepath.Join(dist, "SHA256SUMS"), sums, 0o644)
}

func writeTar(to io.Writer, files fs.FS) error {
	compressed := gzip.NewWriter(to)
	archive := tar.NewWriter(compressed)
	return errors.Join(archive.AddFS(files), archive.Close(), compressed.Close())
}

func writeZip(to io.Writer, files fs.FS) error {
	archive := zip.NewWriter(to)
	return errors.Join(archive.AddFS(files), archive.Close())
}
