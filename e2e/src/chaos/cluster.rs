//! Three JetStream nodes, each of which includes the repository's `nats.conf`.

use std::fs::{self, File};
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tokio::net::TcpStream;
use tokio::process::{Child, Command};

use super::leaders;
use super::signals::Paused;
use crate::{Api, PATIENCE, free_port};

pub const NODES: usize = 3;
const TIME_TO_JOIN: Duration = Duration::from_secs(3);
const TIME_TO_ELECT: Duration = Duration::from_secs(15);
const CONFIG: &str = include_str!("../../../nats.conf");

pub struct Cluster {
    pub nodes: Vec<Node>,
    /// Every user's.
    pub password: String,
    pub version: String,
    /// Each node's monitoring port.
    pub monitors: Vec<Api>,
}

pub struct Node {
    pub port: u16,
    dir: PathBuf,
    command: Command,
    child: Option<Child>,
}

impl Cluster {
    pub async fn start(dir: &Path) -> Result<Self> {
        let program = local_servers::nats_server().await?;
        let banner = String::from_utf8(Command::new(&program).arg("--version").output().await?.stdout)?;
        let password = uuid::Uuid::new_v4().simple().to_string();
        let route_ports = [(); NODES].map(|()| free_port());
        let routes = route_ports.map(|port| format!("\"nats://127.0.0.1:{port}\"")).join(", ");

        let (mut nodes, mut monitors) = (Vec::new(), Vec::new());
        for (number, route_port) in route_ports.into_iter().enumerate() {
            let (dir, port) = (dir.join(format!("nats-{number}")), free_port());
            fs::create_dir(&dir)?;
            fs::write(dir.join("nats.conf"), CONFIG)?;
            // Clients that learnt the nodes' own addresses would go around the proxies.
            let cluster = format!("name: chaos, listen: \"127.0.0.1:{route_port}\", no_advertise: true");
            let monitor = format!("127.0.0.1:{}", free_port());
            monitors.push(Api::at(&format!("http://{monitor}")));
            let node = format!("server_name: n{number}\nhttp: \"{monitor}\"");
            let config = format!("include nats.conf\n{node}\ncluster {{ {cluster}, routes: [{routes}] }}\n");
            fs::write(dir.join("node.conf"), config)?;

            let log = File::options().create(true).append(true).open(dir.join("server.log"))?;
            let mut command = Command::new(&program);
            command.current_dir(&dir).args(["--config", "node.conf"]).env_clear().kill_on_drop(true);
            command.env("NATS_PORT", port.to_string()).env("NATS_STORE_DIR", "\"data\"").env("GOGC", "200");
            let variables = CONFIG.split('$').filter_map(|text| text.split_whitespace().next());
            for variable in variables.filter(|name| name.ends_with("_PASSWORD")) {
                command.env(variable, format!("\"{password}\""));
            }
            command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
            nodes.push(Node { port, dir, command, child: None });
        }
        let mut cluster = Self { nodes, monitors, password, version: banner.trim().replace(": v", " ") };
        cluster.start_the_dead().await?;
        Ok(cluster)
    }

    /// Returns once they take connections, and if all were empty, have formed a cluster. Elections may be yet to come.
    pub async fn start_the_dead(&mut self) -> Result<()> {
        let is_new = self.nodes.iter().all(|node| !node.dir.join("data").exists());
        self.spawn_the_dead().await?;
        if is_new {
            tokio::time::timeout(PATIENCE, self.form()).await.context("the nodes did not form a cluster")??;
        }
        Ok(())
    }

    /// Empty nats-server 2.10 nodes that start together now and then leave one out, or elect nobody, until restarted.
    async fn form(&mut self) -> Result<()> {
        let (mut started, mut led_since) = (Instant::now(), None);
        loop {
            let members = leaders::members(&self.monitors).await;
            match (0..NODES).find(|node| !members.contains(node)) {
                None => return Ok(()),
                Some(_) if members.is_empty() && started.elapsed() > TIME_TO_ELECT => {
                    println!("The cluster elected no leader; starting its nodes again");
                    for node in &mut self.nodes {
                        node.kill().await?;
                    }
                    self.spawn_the_dead().await?;
                    started = Instant::now();
                }
                Some(_) if members.is_empty() => led_since = None,
                Some(node) if led_since.get_or_insert_with(Instant::now).elapsed() > TIME_TO_JOIN => {
                    println!("The cluster formed without n{node}; starting that node again");
                    self.nodes[node].kill().await?;
                    self.spawn_the_dead().await?;
                    (started, led_since) = (Instant::now(), None);
                }
                Some(_) => {}
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    async fn spawn_the_dead(&mut self) -> Result<()> {
        for node in self.nodes.iter_mut().filter(|node| node.child.is_none()) {
            node.child = Some(node.command.spawn().context("cannot start nats-server")?);
        }
        for node in &mut self.nodes {
            while TcpStream::connect((Ipv4Addr::LOCALHOST, node.port)).await.is_err() {
                ensure!(node.is_running(), "nats-server has exited; see {}", node.dir.join("server.log").display());
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        }
        Ok(())
    }

    /// Copies the stores of some nodes as they all are at one moment.
    pub async fn back_up(&self, nodes: &[usize]) -> Result<()> {
        let mut paused = Paused::default();
        paused.add(nodes.iter().filter_map(|&node| self.nodes[node].pid()));
        for &node in nodes {
            let mut copy = Command::new("cp");
            let status = copy.current_dir(&self.nodes[node].dir).args(["-R", "data", "backup"]).status().await?;
            ensure!(status.success(), "cannot copy a broker's store");
        }
        Ok(())
    }
}

impl Node {
    pub fn pid(&self) -> Option<u32> {
        self.child.as_ref()?.id()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.as_mut().is_some_and(|child| matches!(child.try_wait(), Ok(None)))
    }

    pub async fn kill(&mut self) -> Result<()> {
        Ok(self.child.take().context("the node is not running")?.kill().await?)
    }

    pub async fn lose_store(&self) -> Result<()> {
        Ok(tokio::fs::remove_dir_all(self.dir.join("data")).await?)
    }

    pub async fn restore_backup(&self) -> Result<()> {
        self.lose_store().await?;
        Ok(tokio::fs::rename(self.dir.join("backup"), self.dir.join("data")).await?)
    }
}
