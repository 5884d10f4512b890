import java.nio.charset.StandardCharsets;

/** The application logic of all three programs. An order is a value such as {"quantity":"3"}. */
final class Orders {
    private Orders() {}

    /** Prints the order, or throws if its quantity is not a positive integer. */
    static void process(String key, String quantity) {
        int count = Integer.parseInt(quantity);
        if (count <= 0) {
            throw new IllegalArgumentException("order " + key + " has the quantity " + count);
        }
        System.out.println("processed " + key);
    }

    static void process(byte[] key, byte[] value) {
        String json = new String(value, StandardCharsets.UTF_8);
        process(new String(key, StandardCharsets.UTF_8), json.replaceAll(".*\"quantity\":\"([^\"]*)\".*", "$1"));
    }
}
