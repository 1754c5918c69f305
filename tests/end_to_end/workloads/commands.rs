//! `std::cmd`: words, streams, failures, signals and resuming.

use std::time::Duration;

use serde_json::json;

use super::{THREE, workload};
use crate::kit::Site;

/// A step that runs a script with the id as `$1`.
fn script(site: &Site, text: &str, arguments: &str) -> String {
    site.write("s.sh", format!("echo $1 >> calls\n{text}\n"));
    format!("cmd, args: {{cmd: 'sh s.sh ${{id}}', {arguments}}}")
}

/// The ids that the script has been called with, in any order.
fn calls(site: &Site) -> String {
    let mut ids = Vec::from_iter(site.read("calls").lines().map(String::from));
    ids.sort();
    std::fs::remove_file(site.path("calls")).unwrap();
    ids.join(" ")
}

/// Waits for the process whose number is in a file to end. One that nothing has reaped has ended too.
fn is_killed(site: &Site, name: &str) -> bool {
    let state = || site.command("ps").args(["-o", "stat=", "-p", site.read(name).trim()]).output().unwrap().stdout;
    (0..200).any(|_| {
        state().trim_ascii().first().is_none_or(|letter| *letter == b'Z')
            || (std::thread::sleep(Duration::from_millis(25)), false).1
    })
}

#[test]
fn a_value_is_one_word_whatever_it_holds() {
    let (site, value) = (Site::new(), "a 'b' \"c\"; $(touch oops) *\\");
    site.write("t.csv", format!("lat,lon,v\n0,0,\"{}\"\n", value.replace('"', "\"\"")));
    let commands = [
        json!("printf [%s] ${v} \"<${v}>\" '' a\\ b"),
        json!(["sh", "-c", "printf '[%s]' \"$1\" \"<$V>\" '' 'a b'", "sh", "${v}"]),
    ];
    for cmd in commands {
        let step = format!("cmd, args: {}", json!({"cmd": cmd, "env.V": "${v}", "stdout": "out"}));
        assert_eq!(
            site.values("{type: table, file: t.csv}", &[&step], "out"),
            json!([[format!("[{value}][<{value}>][][a b]")]])
        );
    }
    assert!(!site.path("oops").exists());
    let hash = "cmd, args: {cmd: 'printf [%s] #${id} a#b', stdout: out}";
    assert_eq!(site.lines(THREE, &[hash], "out"), "[#0][a#b] [#1][a#b] [#2][a#b]");
    site.table(THREE, &["cmd, args: {cmd: 'touch f${1 / id}'}"], "id").ends(3, "id=0 failed: a hole in `cmd` is null");
}

#[test]
fn streams_go_to_columns_and_files() {
    let site = Site::new();
    let step = script(
        &site,
        r"printf 'o\377'; echo e >&2; [ $1 = 1 ] && kill -9 $$; exit $1",
        "stderr: e, stdout: o, exit_code_key: c",
    );
    assert_eq!(
        site.values(THREE, &[&step], "c, o, e"),
        json!([[0, "o\u{fffd}", "e\n"], [-1, "o\u{fffd}", "e\n"], [2, "o\u{fffd}", "e\n"]])
    );
    site.write("in.txt", "piped\n");
    let step = "cmd, args: {cmd: [/bin/sh, -c, 'cat; basename $PWD >&2; echo \"{\\\\\"n\\\\\": 3.0, \\\\\"t\\\\\": \\\\\"$HOME$A\\\\\"}\"'], cwd: 'd/${id}', inherit_env: false, \
        env: {A: 5}, stdin_file: in.txt, stdout_file: 'log/${id}', stderr_file: 'log/${id}', stdout_json: {n: int, t: text, b: bool}}";
    assert_eq!(site.lines(THREE, &[step], ""), "id,lat,lon,n,t,b 0,0,0,3,5, 1,0,1,3,5, 2,0,2,3,5,");
    assert!(site.read("log/2").starts_with("piped\n2\n{"));
    // More than a pipe holds, both ways at once.
    let large = [
        "cmd, args: {cmd: cat, stdin: '${pad(1, 10000)}${pad(1, 10000)}', stdout: a}",
        "cmd, args: {cmd: cat, stdin: '${a}${a}${a}${a}${a}${a}${a}${a}', stdout: b}",
    ];
    assert_eq!(site.values(THREE, &large, "b")[2][0].as_str().unwrap().len(), 160_000);
}

#[test]
fn a_failed_row_is_dropped_and_on_error_says_what_follows() {
    let site = Site::new();
    let step = script(
        &site,
        "[ $1 != 1 ] || { echo no soil >&2; exit 7; }",
        "fail_non_zero: true, retries: 2, parallelism: 1",
    );
    site.table(THREE, &[&step], "id")
        .ends(3, "step `s1`: row id=1 failed: after 3 attempts")
        .ends(3, "no soil")
        .ends(3, "1 row failed");
    assert_eq!((site.read("out.csv"), calls(&site)), ("id\n0\n2\n".into(), "0 1 1 1 2".into()));
    site.table(THREE, &[&format!("{step}, on_error: skip")], "lon").ends(0, "no soil");
    calls(&site);
    site.table(THREE, &[&format!("{step}, on_error: abort")], "id").ends(1, "no soil");
    assert_eq!((site.read("out.csv"), calls(&site)), ("lon\n0\n2\n".into(), "0 1 1 1".into()));
    assert!(!site.has_unfinished_files());

    site.table(THREE, &["cmd, args: {cmd: 'false'}"], "id").ends(0, "3 commands gave a non-zero exit code");
    site.table(THREE, &["cmd, args: {cmd: [echo, '{\"n\": 1.5}'], stdout_json: {n: int}}"], "id")
        .ends(3, "which is not int");
    let run = site.table("{type: rect, bbox: [0, 0, 30, 1], resolution: 1}", &["cmd, args: {cmd: ./absent}"], "id");
    assert_eq!(run.ends(3, "30 rows failed").stderr.matches("cannot start").count(), 20);
}

#[test]
fn a_timeout_kills_the_whole_process_group() {
    let site = Site::new();
    let step = script(&site, "[ $1 != 1 ] || { sleep 600 & echo $! > pid; wait; }", "timeout: 2, stdout: o");
    site.table(THREE, &[&step], "id").ends(3, "timed out after 2 s");
    assert!(site.read("out.csv") == "id\n0\n2\n" && is_killed(&site, "pid"));
}

#[test]
fn commands_overlap_and_their_rows_stay_in_order() {
    let site = Site::new();
    // Each waits for the one after it to end.
    let step = script(
        &site,
        "until [ $1 = 2 ] || [ -e done$(($1 + 1)) ]; do sleep 0.02; done; touch done$1",
        "parallelism: 3, timeout: 60",
    );
    assert_eq!(site.lines(THREE, &[&step], "id"), "0 1 2");
    let step = script(&site, "mkdir lock && sleep 0.05 && rmdir lock", "parallelism: 1, fail_non_zero: true");
    assert_eq!(site.lines(THREE, &[&step], "id"), "0 1 2");
}

#[test]
fn each_row_runs_once_whatever_a_later_query_reads() {
    let site = Site::new();
    let step = script(&site, "", "parallelism: 1");
    for sql in [
        "SELECT * FROM data LIMIT 1",
        "SELECT 1 AS n",
        "SELECT id FROM data WHERE false",
        "SELECT a.id FROM data a, data b",
    ] {
        site.table(THREE, &[&step, &format!("sql, args: '{sql}'")], "").ends(0, "");
        assert_eq!(calls(&site), "0 1 2", "{sql}");
    }
}

#[test]
fn an_interrupt_kills_the_children_and_leaves_the_earlier_output() {
    let site = Site::new();
    site.write("out.csv", "earlier");
    for signal in ["INT", "TERM"] {
        let step = script(&site, &format!("sleep 600 & echo $! > pid; kill -{signal} $PPID; wait"), "parallelism: 1");
        site.table(THREE, &[&step], "id").ends(130, "");
        assert!(
            is_killed(&site, "pid")
                && calls(&site) == "0"
                && site.read("out.csv") == "earlier"
                && !site.has_unfinished_files()
        );
    }
}

#[test]
fn resume_survives_a_kill_and_runs_again_only_what_changed() {
    let site = Site::new();
    let step = script(&site, "[ $1 = 2 ] && mkdir killed && kill -9 $PPID; wc -l < calls", "parallelism: 1, stdout: n");
    let resume = |steps: &[&str]| {
        site.write("w.yml", workload(THREE, steps, &["csv, args: {output_file: out.csv, columns: [id, n]}"]));
        site.write("calls", "");
        site.run(["run", "w.yml", "--resume"]).ends(0, "");
        calls(&site)
    };
    let (twice, parse) = ("explode, args: {k: [1, 1]}", "map, args: {n: '$={int(n)}'}");
    site.table(THREE, &[twice, &step], "").ends(-1, "");
    assert!(calls(&site) == "0 0 1 1 2" && !site.path("out.csv").exists());
    assert_eq!(resume(&[twice, &step, parse]), "2 2");
    assert_eq!(site.read("out.csv"), "id,n\n0,1\n0,2\n1,3\n1,4\n2,1\n2,2\n");
    assert_eq!(resume(&[twice, &step]), "");

    let template = "template, args: {template_file: t.tpl, output_file: 'f${id}'}";
    for (text, expected) in [("a", "0 1 2"), ("a", ""), ("b", "0 1 2")] {
        site.write("t.tpl", text);
        assert_eq!(resume(&[template, &step]), expected);
    }
    site.run(["run", "w.yml"]).ends(0, "");
    assert_eq!(calls(&site), "0 1 2");
    assert_eq!(resume(&[twice, &step]), "0 0 1 1 2 2");
}

#[test]
fn workloads_with_the_same_steps_keep_their_own_journals() {
    let site = Site::new();
    let step = script(&site, "", "parallelism: 1");
    let run = |name: &str, domain: &str, flags: &[&'static str]| {
        site.write(name, workload(domain, &[&step], &[]));
        site.write("calls", "");
        site.run([&["run", name], flags].concat()).ends(0, "");
        calls(&site)
    };
    let north = "{type: rect, bbox: [0, 50, 2, 51], resolution: 1}";
    assert_eq!(run("south.yml", THREE, &[]), "0 1 2");
    assert_eq!(run("renamed.yml", THREE, &["--resume"]), "");
    assert_eq!(run("north.yml", north, &[]), "0 1");
    assert_eq!(run("south.yml", THREE, &["--resume"]), "");
    assert_eq!(run("north.yml", north, &["--resume"]), "");
}

#[test]
fn check_and_dry_run_show_what_is_known_and_touch_nothing() {
    let site = Site::new();
    let steps = [
        "template, args: {template: x, output_file: 'in/${id}'}",
        "cmd, args: {cmd: 'touch \"a ${id}\"', stdout: o}",
        "filter, args: '$={o != \"\"}'",
        "cmd, args: {cmd: 'touch ${o} ${id}'}",
    ];
    site.write(
        "w.yml",
        workload(
            "{type: rect, bbox: [0, 0, 90, 90], resolution: 0.00001}",
            &steps,
            &["csv, args: {output_file: o/out.csv}"],
        ),
    );
    assert!(
        site.run(["run", "w.yml", "--check"])
            .ends(0, "")
            .stdout
            .contains("step `s2`: id int, lat float, lon float, o text\n")
    );
    let shown = site.run(["run", "w.yml", "--dry-run"]).stdout;
    for line in ["`s1`, id=4: write in/4\n", "`s2`, id=4: touch 'a 4'\n", "`s4`, id=4: touch ? 4\n"] {
        assert!(shown.contains(line) && !shown.contains("id=5"), "{shown}");
    }
    assert_eq!(site.path("").read_dir().unwrap().count(), 1);
}
