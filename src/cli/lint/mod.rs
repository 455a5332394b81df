//! `lint`: the API's validation and the operator's own derivation, without a cluster.

mod derived;
mod neighbours;
mod passwords;
mod pool;
mod workload;

use std::{fmt, io::Write, path::PathBuf, process::ExitCode};

use serde::Serialize;

use self::{derived::Derived, neighbours::Neighbours};
use super::{
    Output,
    manifests::{self, Finding, Manifests, Severity::Error, Validation},
};
use crate::{
    api::Mode,
    settings::{DeadLetterTopics, Settings},
};

#[derive(clap::Args)]
pub struct Args {
    /// A manifest, a directory of them, or - for standard input. Add the pools' workloads to have them checked too.
    #[arg(short, long = "filename", value_name = "PATH", required = true, num_args = 1..)]
    files: Vec<PathBuf>,
    /// Print the settings as strategic-merge patches for the workloads, to commit. Findings go to standard error.
    #[arg(long)]
    patch: bool,
    /// Fail on warnings too.
    #[arg(long)]
    strict: bool,
}

#[derive(Serialize)]
struct Report {
    pools: Vec<Derived>,
    findings: Vec<Finding>,
}

pub fn run(args: &Args, output: Output) -> anyhow::Result<ExitCode> {
    let report = args.check();
    if args.patch && output == Output::Text {
        report.findings.iter().for_each(|finding| eprintln!("{finding}"));
        for patch in report.pools.iter().flat_map(|pool| &pool.patch) {
            write!(std::io::stdout(), "---\n{}", serde_saphyr::to_string(patch)?)?;
        }
    } else {
        output.print(&report)?;
    }
    let failed = report.findings.iter().any(|finding| args.strict || finding.is_error());
    Ok(if failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

impl Args {
    fn check(&self) -> Report {
        let Manifests { objects, mut findings } = manifests::read(&self.files);
        let (mut validation, neighbours, mut pools) = (Validation::default(), Neighbours::among(&objects), Vec::new());
        for object in &objects {
            let Some(spec) = validation.pool(object, &mut findings).map(|pool| pool.spec) else { continue };
            let workload = neighbours.workload_of(object);
            // `kubectl get` prints the status, which names the dead-letter topics that the pool has.
            let status = serde_json::from_value(object.value["status"].clone()).ok();
            let mut topics = DeadLetterTopics::from_status(&spec, status.as_ref());
            if let Some(template) =
                workload.and_then(|workload| serde_json::from_value(workload.value["spec"]["template"].clone()).ok())
            {
                topics.assign_remaining(&spec, &template);
            }
            let settings = Settings::derive(&topics.apply_to(&spec));
            findings.extend(pool::check(object, &spec, &settings));
            let target = format!("{} {}", spec.scale_target_ref.kind, spec.scale_target_ref.name);
            if let Some(rival) = neighbours.rival_of(object).filter(|_| spec.mode != Mode::Observe) {
                let cause = format!("{rival} in {} also scales {target}", rival.file);
                findings.push(Error.at(object, "spec.scaleTargetRef", cause, "remove it, or set mode to Observe"));
            }
            // A refused spec has no settings to speak of.
            if !settings.refusals.is_empty() {
                continue;
            }
            if self.patch && workload.is_none() {
                let cause = format!("{target} is not in the input, and a patch depends on what it has");
                findings.push(Error.at(object, "spec.scaleTargetRef", cause, "add its manifest with -f"));
            }
            let patch = workload.and_then(|workload| workload::check(workload, &spec, &settings, &mut findings));
            pools.push(Derived::new(object, &settings, patch));
        }
        // Otherwise a wrong path, or a template that rendered nothing, would pass.
        if findings.is_empty() && !objects.iter().any(|object| object.group() == "workerpool.dev") {
            let files: Vec<_> = self.files.iter().map(|file| file.display().to_string()).collect();
            let cure = "name a manifest with apiVersion workerpool.dev/v1alpha1 and kind WorkerPool";
            findings.push(Finding::in_file(&files.join(", "), None, "holds no WorkerPool", cure));
        }
        Report { pools, findings }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.pools.iter().try_for_each(|pool| writeln!(out, "{pool}"))?;
        self.findings.iter().try_for_each(|finding| writeln!(out, "{finding}"))?;
        let errors = self.findings.iter().filter(|finding| finding.is_error()).count();
        let count = |number: usize, noun| format!("{number} {noun}{}", if number == 1 { "" } else { "s" });
        writeln!(out, "{}, {}", count(errors, "error"), count(self.findings.len() - errors, "warning"))
    }
}
