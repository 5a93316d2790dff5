import static java.nio.charset.StandardCharsets.UTF_8;

import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.net.InetSocketAddress;
import java.net.URI;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.recipes.leader.LeaderLatch;
import org.apache.curator.framework.recipes.leader.LeaderLatchListener;
import org.apache.curator.retry.ExponentialBackoffRetry;
import org.apache.curator.utils.CloseableUtils;
import org.apache.zookeeper.CreateMode;
import org.apache.zookeeper.data.Stat;

/**
 * A Curator candidate that uses ZooKeeper as Ranger's Java daemons do.
 *
 * <p>It is active once it has the latch and the info node. It keeps that node after losing the
 * latch, and rejoins the queue if another session owns it. Unlike the daemons, it reacts to a state
 * change immediately, so it measures Curator's best case.
 *
 * <p>The system properties {@code connect}, {@code root}, {@code session}, {@code id} and {@code
 * url} are required. With {@code journal} it appends to that file while active. With {@code
 * closes=true} it closes its session on SIGTERM, which the daemons do not.
 */
final class CuratorPeer implements LeaderLatchListener {
  private static final long WRITE_INTERVAL_MS = 50;

  private final String id = System.getProperty("id");
  private final String root = System.getProperty("root");
  private final URI url = URI.create(System.getProperty("url"));
  private final CuratorFramework client =
      CuratorFrameworkFactory.builder()
          .connectString(System.getProperty("connect"))
          .sessionTimeoutMs(Integer.getInteger("session"))
          .retryPolicy(new ExponentialBackoffRetry(1000, 3))
          .build();

  private volatile LeaderLatch latch;

  /** The time of activation, used instead of a fencing token; 0 while passive. */
  private volatile long token;

  public static void main(String[] args) throws Exception {
    CuratorPeer peer = new CuratorPeer();
    peer.start();
    String journal = System.getProperty("journal");
    if (journal != null) {
      peer.writeWhileActive(journal);
    }
  }

  private void start() throws IOException {
    if (Boolean.getBoolean("closes")) {
      Runtime.getRuntime().addShutdownHook(new Thread(this::close));
    }
    client.start();
    joinQueue();
    HttpServer server = HttpServer.create(new InetSocketAddress(url.getHost(), url.getPort()), 0);
    server.createContext("/status", this::handleStatusRequest);
    server.start();
  }

  private void close() {
    notLeader();
    CloseableUtils.closeQuietly(latch);
    client.close();
  }

  private void joinQueue() {
    latch = new LeaderLatch(client, root + "/leader_elector_path", id);
    latch.addListener(this);
    try {
      latch.start();
    } catch (Exception e) {
      throw new IllegalStateException("cannot join the election", e);
    }
  }

  @Override
  public void isLeader() {
    try {
      createInfoNode();
      setToken(System.currentTimeMillis());
    } catch (Exception e) {
      System.err.println("Rejoining the queue: " + e);
      CloseableUtils.closeQuietly(latch);
      joinQueue();
    }
  }

  @Override
  public void notLeader() {
    setToken(0);
  }

  private void createInfoNode() throws Exception {
    String path = root + "/active_server_info";
    Stat info = client.checkExists().forPath(path);
    long session = client.getZookeeperClient().getZooKeeper().getSessionId();
    if (info == null) {
      client.create().withMode(CreateMode.EPHEMERAL).forPath(path);
    } else if (info.getEphemeralOwner() != session) {
      throw new IllegalStateException("another session owns the info node");
    }
    client.setData().forPath(path, url.toString().getBytes(UTF_8));
  }

  private synchronized void setToken(long newToken) {
    token = newToken;
    notifyAll();
    System.out.println(formatState(newToken) + " " + System.currentTimeMillis());
  }

  private static String formatState(long token) {
    return token == 0 ? "PASSIVE" : "ACTIVE";
  }

  private synchronized void writeWhileActive(String path) throws IOException, InterruptedException {
    try (OutputStream journal = new FileOutputStream(path, true)) {
      while (true) {
        if (token != 0) {
          String line = token + " " + id + " " + System.currentTimeMillis() + "\n";
          journal.write(line.getBytes(UTF_8));
        }
        wait(token == 0 ? 0 : WRITE_INTERVAL_MS);
      }
    }
  }

  private void handleStatusRequest(HttpExchange exchange) throws IOException {
    long currentToken = token;
    boolean ready = client.getZookeeperClient().isConnected() && latch.getOurPath() != null;
    String template = "{\"id\":\"%s\",\"state\":\"%s\",\"token\":%s,\"ready\":%b}";
    Long shownToken = currentToken == 0 ? null : currentToken;
    byte[] body =
        String.format(template, id, formatState(currentToken), shownToken, ready).getBytes(UTF_8);
    exchange.sendResponseHeaders(200, body.length);
    try (OutputStream response = exchange.getResponseBody()) {
      response.write(body);
    }
  }
}
