//! Builds a container image with no base image, registry or image builder.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::json;

use crate::bed::{Bed, output};

const BUSYBOX: &str = "/bin/busybox";
const LIBRARY_DIRECTORY: &str = "/libraries";

/// Writes an image archive in `dir` and returns its path. Left alone, the image sleeps.
pub async fn build(bed: &Bed, dir: &Path, tag: &str, programs: &[&Path]) -> Result<PathBuf> {
    let root = dir.join("root");
    let install = |from: &Path, to: &str| {
        let to = root.join(to.trim_start_matches('/'));
        fs::create_dir_all(to.parent().unwrap_or(&root))?;
        fs::copy(from, to).with_context(|| format!("copying {}", from.display()))
    };
    let run = async |program: &str, args: &[&str]| output(bed.command(program).current_dir(dir).args(args)).await;

    install(Path::new(BUSYBOX), BUSYBOX)?;
    install(&bed.pki.system_roots, "etc/ssl/certs/ca-certificates.crt")?;
    for applet in run(BUSYBOX, &["--list"]).await?.lines().filter(|name| *name != "busybox") {
        symlink("busybox", root.join("bin").join(applet))?;
    }
    for program in programs {
        let name = program.file_name().context("a program needs a name")?;
        install(program, &format!("bin/{}", name.display()))?;
        for line in run("ldd", &[&program.to_string_lossy()]).await?.lines() {
            match line.split_whitespace().collect::<Vec<_>>()[..] {
                // The host may find a library through its loader cache, which the image lacks.
                [soname, "=>", path, ..] => _ = install(Path::new(path), &format!("{LIBRARY_DIRECTORY}/{soname}"))?,
                [loader, ..] if loader.starts_with('/') => _ = install(Path::new(loader), loader)?,
                _ => {}
            }
        }
        let mut start = bed.command("chroot");
        start.env("LD_LIBRARY_PATH", LIBRARY_DIRECTORY).arg(&root).arg(Path::new("/bin").join(name)).arg("--help");
        output(&mut start).await.with_context(|| format!("{} does not start in image {tag}", name.display()))?;
    }

    run("tar", &["-C", "root", "--mode=a+rX", "-cf", "layer.tar", "."]).await?;
    let checksum = run("sha256sum", &["layer.tar"]).await?;
    let digest = checksum.split(' ').next().unwrap_or_default();
    let config = json!({
        "architecture": if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" },
        "os": "linux",
        "config": {"Env": ["PATH=/bin", format!("LD_LIBRARY_PATH={LIBRARY_DIRECTORY}")], "Cmd": ["sleep", "2147483647"]},
        "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{digest}")]},
    });
    let manifest = json!([{"Config": "config.json", "Layers": ["layer.tar"], "RepoTags": [tag]}]);
    fs::write(dir.join("config.json"), config.to_string())?;
    fs::write(dir.join("manifest.json"), manifest.to_string())?;
    run("tar", &["-cf", "image.tar", "layer.tar", "config.json", "manifest.json"]).await?;
    Ok(dir.join("image.tar"))
}
