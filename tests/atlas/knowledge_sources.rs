//! Files and URLs going into the knowledge base.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use crate::support::*;

#[test]
fn each_kind_of_file_gives_its_text() {
    let bench = Bench::echo();
    for (name, words) in [
        ("minutes.docx", ["second dredger", "Fenders | 640"]),
        ("regatta.pptx", ["Regatta", "start at noon"]),
        ("fees.xlsx", ["Fees", "Catamaran | 1250"]),
        ("handbook.pdf", ["east pontoon", "# Page 2"]),
    ] {
        bench.write(&name.to_uppercase(), document(name));
        let text = bench.stored_in_knowledge_base(&name.to_uppercase());
        words.iter().for_each(|words| assert_has(&text, words));
    }
    bench.write("page.html", "<style>p{color:red}</style><script>hidden()</script><h1>Tides</h1><p>Ebb &amp; flow</p>");
    assert_eq!(bench.stored_in_knowledge_base("page.html").trim(), "# Tides\n\nEbb & flow");
    bench.write("sheet.csv", b"\xff\xfea\0,\0b\0");
    assert_eq!(bench.stored_in_knowledge_base("sheet.csv"), "a,b");
    bench.write("code.rs", "fn moorBoat() {}\n");
    assert_eq!(bench.stored_in_knowledge_base("code.rs"), "fn moorBoat() {}\n");
    assert_has(bench.cli(&["kb", "search", "moor"]).stdout, "code.rs");
}

#[test]
fn emphasis_does_not_split_a_word_and_a_line_break_parts_two() {
    let body = "<w:p><w:r><w:t>break</w:t></w:r><w:r><w:rPr><w:b/></w:rPr><w:t>water</w:t><w:br/><w:t>slipway</w:t></w:r></w:p>";
    let namespace = "http://schemas.openxmlformats.org/wordprocessingml/2006/main";
    let mut minutes = zip::ZipArchive::new(std::io::Cursor::new(document("minutes.docx"))).unwrap();
    let mut edited = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    edited.start_file("word/document.xml", zip::write::SimpleFileOptions::default()).unwrap();
    write!(edited, r#"<w:document xmlns:w="{namespace}"><w:body>{body}</w:body></w:document>"#).unwrap();
    edited.raw_copy_file(minutes.by_name("[Content_Types].xml").unwrap()).unwrap();
    let bench = Bench::echo();
    bench.write("styled.docx", edited.finish().unwrap().into_inner());
    assert_eq!(
        bench.stored_in_knowledge_base("styled.docx").split_whitespace().collect::<Vec<_>>(),
        ["breakwater", "slipway"]
    );
}

#[test]
fn a_file_that_cannot_be_read_is_refused_by_cause_and_leaves_nothing() {
    let bench = Bench::echo();
    let mut bomb = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    bomb.start_file("word/document.xml", zip::write::SimpleFileOptions::default()).unwrap();
    bomb.write_all(&vec![b' '; 1 << 20]).unwrap();
    (0..300).for_each(|copy| bomb.deep_copy_file("word/document.xml", &format!("word/{copy}.xml")).unwrap());
    let half = |name| document(name)[..document(name).len() / 2].to_vec();
    for (name, content, cause) in [
        ("locked.pdf", document("locked.pdf"), "password"),
        ("scan.pdf", document("scan.pdf"), "OCR"),
        ("cut.pdf", half("handbook.pdf"), "damaged"),
        ("cut.docx", half("minutes.docx"), "damaged"),
        ("locked.docx", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1".to_vec(), "password"),
        ("bomb.docx", bomb.finish().unwrap().into_inner(), "zip bomb"),
        ("photo.png", b"\x89PNG\0\0".to_vec(), "an image"),
        ("blank.html", b"<script>only()</script>".to_vec(), "no text"),
        ("empty.md", Vec::new(), "empty"),
    ] {
        bench.write(name, content);
        let refusal = bench.cli_json(&["kb", "add", name]);
        assert_eq!(refusal["code"], "unreadable_source", "{name}");
        assert_has(&refusal["error"], cause);
    }
    assert_eq!(bench.cli_json(&["kb", "add", "config/.env"])["code"], "unreadable_source");
    assert!(!bench.path("knowledge").exists());
}

/// Answers `/endless` without end, `/to/<address>` with a redirect, and anything else with a page. Gives its address and a count of requests.
fn site() -> (String, Arc<AtomicUsize>) {
    let (listener, requests) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<AtomicUsize>::default());
    let (address, count) = (listener.local_addr().unwrap().to_string(), requests.clone());
    std::thread::spawn(move || {
        for mut socket in listener.incoming().flatten() {
            count.fetch_add(1, SeqCst);
            let head: Vec<String> =
                BufReader::new(&socket).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
            let path = head[0].split(' ').nth(1).unwrap();
            let _ = match path.strip_prefix("/to/") {
                Some(other) => write!(socket, "HTTP/1.1 302 X\r\nLocation: http://{other}/\r\n\r\n"),
                None => socket.write_all(
                    b"HTTP/1.1 200 OK\r\nContent-Type: text/html; charset=GBK\r\n\r\n<p>\xb3\xb1\xcf\xab table</p>",
                ),
            };
            while path == "/endless" && socket.write_all(&[b'x'; 1 << 16]).is_ok() {}
        }
    });
    (address, requests)
}

#[test]
fn a_url_is_fetched_only_from_hosts_that_the_owner_allows_and_only_so_far() {
    let (bench, (allowed, requests), (other, other_requests)) = (Bench::echo(), site(), site());
    let code = |path: &str| bench.cli_json(&["kb", "add", &format!("http://{allowed}{path}")])["code"].take();
    assert_eq!((code("/"), requests.load(SeqCst)), (json!("not_allowed"), 0));

    bench.configure("settings.json", json!({"allowed_private_hosts": [allowed]}));
    for target in [other.clone(), other.replace("127.0.0.1", "localhost")] {
        assert_eq!((code(&format!("/to/{target}")), other_requests.load(SeqCst)), (json!("not_allowed"), 0));
    }
    assert_eq!(code("/endless"), "too_large");
    assert_eq!(bench.stored_in_knowledge_base(&format!("http://{allowed}/to/{allowed}")).trim(), "潮汐 table");
}

#[test]
fn a_knowledge_base_follows_its_folder_and_keeps_each_files_id() {
    let bench = Bench::echo();
    bench.write("notes/fees.md", "The mooring fee is forty.");
    bench.write("notes/old.md", "The mooring crane is gone.");
    bench.write("other/kept.md", "A mooring elsewhere.");
    ["notes", "other"].iter().for_each(|folder| drop(bench.cli(&["kb", "add", folder])));
    let hits = |words| bench.cli_json(&["kb", "search", words])["hits"].take();
    let source_id = hits("forty")[0]["source_id"].clone();

    bench.write("notes/fees.md", "The mooring fee is fifty.");
    ["notes/old.md", "other/kept.md"].iter().for_each(|file| std::fs::remove_file(bench.path(file)).unwrap());
    assert_eq!(bench.cli_json(&["kb", "add", "./other/../notes/"])["replaced_count"], 1);
    assert_eq!((hits("forty"), pluck(&hits("fee"), "source_id")), (json!([]), json!([source_id])));
    assert!(text(&hits("fifty")[0]["origin"]).ends_with("fees.md") && hits("fifty")[0]["added"].is_string());

    assert_eq!(hits("crane").as_array().unwrap().len(), 1);
    assert_eq!(bench.cli_json(&["kb", "sync", "notes"])["removed_count"], 1);
    assert_eq!((hits("crane"), pluck(&hits("elsewhere"), "title")), (json!([]), json!(["kept.md"])));
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs bubblewrap"]
fn a_knowledge_base_can_be_searched_in_a_read_only_home() {
    let bench = Bench::echo();
    bench.write("fees.md", "The mooring fee is forty.");
    bench.cli(&["kb", "add", "fees.md"]);
    let mut command = bench.program("bwrap");
    command.args(["--ro-bind", "/", "/", env!("CARGO_BIN_EXE_atlas"), "kb", "search", "mooring", "--json"]);
    assert_eq!(Finished::from(command.output().unwrap()).json()["hits"][0]["title"], "fees.md");
}

#[test]
fn a_sync_follows_files_that_swap_move_or_are_emptied() {
    let bench = Bench::echo();
    let sync = |folder: &str, files: [&str; 3]| {
        ["x", "y", "z"]
            .iter()
            .zip(files)
            .for_each(|(name, text)| drop(bench.write(&format!("{folder}/{name}.md"), text)));
        bench.cli(&["kb", "sync", folder]);
        ["lynx", "puma", "otter"].map(|word| pluck(&bench.cli_json(&["kb", "search", word])["hits"], "title"))
    };
    sync("old", ["lynx", "puma", "otter"]);
    assert_eq!(sync("old", ["puma", "lynx", ""]), [json!(["y.md"]), json!(["x.md"]), json!([])]);
    std::fs::rename(bench.path("old"), bench.path("new")).unwrap();
    sync("new", ["puma", "lynx", ""]);
    assert_eq!(sync("new", ["otter", "lynx", ""]), [json!(["y.md"]), json!([]), json!(["x.md"])]);
}
