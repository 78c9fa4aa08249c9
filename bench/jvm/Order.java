import com.fasterxml.jackson.annotation.JsonPropertyOrder;
import com.fasterxml.jackson.databind.ObjectReader;
import com.fasterxml.jackson.databind.ObjectWriter;
import com.fasterxml.jackson.databind.json.JsonMapper;
import com.fasterxml.jackson.module.blackbird.BlackbirdModule;
import java.io.IOException;
import java.io.UncheckedIOException;

/** A value of the JSON job. Blackbird generates the code that calls its accessors. */
@JsonPropertyOrder({"id", "customer", "cents", "paid", "note"})
public final class Order {
  private static final JsonMapper MAPPER = JsonMapper.builder().addModule(new BlackbirdModule()).build();
  private static final ObjectReader READER = MAPPER.readerFor(Order.class);
  private static final ObjectWriter WRITER = MAPPER.writerFor(Order.class);

  private long id, cents;
  private String customer, note;
  private boolean paid;

  /** Decodes an order, gives it a discount, and encodes it again. */
  static byte[] discount(byte[] json) {
    try {
      Order order = READER.readValue(json);
      order.cents -= order.cents / 10;
      return WRITER.writeValueAsBytes(order);
    } catch (IOException malformed) {
      throw new UncheckedIOException(malformed);
    }
  }

  public long getId() { return id; }
  public String getCustomer() { return customer; }
  public long getCents() { return cents; }
  public boolean isPaid() { return paid; }
  public String getNote() { return note; }

  public void setId(long id) { this.id = id; }
  public void setCustomer(String customer) { this.customer = customer; }
  public void setCents(long cents) { this.cents = cents; }
  public void setPaid(boolean paid) { this.paid = paid; }
  public void setNote(String note) { this.note = note; }
}
